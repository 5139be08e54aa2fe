// A narrow product quantises its own input, which saves a launch, and its weights stream in meanwhile.
//
// The transforms are dealt to the thread blocks, which set a bit for each, and all wait for all the bits. No card
// promises to run the thread blocks at once, so one that has waited long does every transform itself. That writes the
// same bytes again, which harms no reader.
#pragma once

#include "ambient/cuda/prefetch.cuh"
#include "ambient/cuda/transform.cuh"

#include <map>
#include <mutex>

namespace ambient::cuda {

// With more columns, a launch of its own is faster.
constexpr int most_fused_columns = 4, fused_warps = chunk_blocks;

// Of weights, asked for before the input is there. A look at the bits waits behind them.
constexpr int fused_lead_stages = 2;

// A stream's own. They are zero between launches.
struct fusion_signals {
    static constexpr int words = 8;

    uint32_t transformed[words];
    alignas(128) uint32_t leavers; // thread blocks that need those bits no longer
};

// They lie in the module, since a stream that is being captured cannot clear fresh memory. Null if none are left.
constexpr size_t most_signalling_streams = 64;
static __device__ fusion_signals signals_by_stream[most_signalling_streams];

static fusion_signals *signals_of(cudaStream_t stream) {
    static std::mutex guard;
    static std::map<cudaStream_t, size_t> places;
    const std::lock_guard lock(guard);
    const size_t place = places.emplace(stream, places.size()).first->second;
    void *all = nullptr;
    cudaGetSymbolAddress(&all, signals_by_stream);
    return all && place < most_signalling_streams ? static_cast<fusion_signals *>(all) + place : nullptr;
}

inline bool can_fuse(const quantise_op &input, const project_op &product) {
    return !product.chosen && input.columns <= most_fused_columns && input.hadamard <= chunk_weights &&
           input.width / chunk_weights * input.columns <= 32 * fusion_signals::words;
}

// What a narrow product does for its neighbours.
struct product_duties {
    quantise_op input;
    fusion_signals *signals; // null if the input is quantised already
    prefetch_plan next;
};

// For a tile that may have few enough columns, or else nothing.
template <bool IsPossible> class fused_input {
  public:
    __device__ __forceinline__ explicit fused_input(const product_duties &duties) : duties(duties) {}

    __device__ __forceinline__ bool exists() const { return IsPossible && duties.signals; }

    // Returns when the whole input is there. `request_weights` is called once, and must leave `spare` alone.
    template <typename Request> __device__ __forceinline__ void make(uint8_t *spare, Request request_weights) {
        auto &scratch = *reinterpret_cast<quantise_scratch<fused_warps> *>(spare);
        const quantise_op &op = duties.input;
        const int tasks = op.width / chunk_weights * op.columns;
#pragma unroll 1
        for (bool is_alone = false;; is_alone = true) {
#pragma unroll 1
            for (int task = is_alone ? 0 : blockIdx.x; task < tasks; task += is_alone ? 1 : gridDim.x) {
                transform(op, op.kind, task % op.columns, task / op.columns, scratch);
                __syncthreads();
                if (threadIdx.x == 0) {
                    set_released(duties.signals->transformed + task / 32, 1u << task % 32);
                }
            }
            if (is_alone) {
                break;
            }
#pragma unroll 1
            for (int tile = gridDim.x - 1 - blockIdx.x; tile < side_tiles(op, side_tile); tile += gridDim.x) {
                multiply_side<fused_warps, side_tile>(op, tile, scratch.of_side);
                __syncthreads();
            }
            request_weights();
            if (__syncthreads_and(threadIdx.x >= fusion_signals::words || awaits_word(tasks))) {
                break;
            }
        }
        if (threadIdx.x == 0) {
            earlier_leavers = atomicInc(&duties.signals->leavers, gridDim.x - 1);
        }
    }

    // At the kernel's end, so that nothing waits for the count.
    __device__ __forceinline__ void leave() const {
        if (exists() && threadIdx.x == 0 && earlier_leavers == gridDim.x - 1) {
#pragma unroll
            for (int word = 0; word < fusion_signals::words; word++) {
                duties.signals->transformed[word] = 0;
            }
        }
    }

  private:
    static constexpr int side_tile = 2;

    const product_duties &duties;
    uint32_t earlier_leavers = 0;

    // False if it has given up, after some hundred microseconds.
    __device__ __forceinline__ bool awaits_word(int tasks) const {
        constexpr int most_polls = 1024;
        const int own = min(tasks - 32 * int(threadIdx.x), 32);
        const uint32_t all = own > 0 ? ~0u >> (32 - own) : 0;
        int polls = 0;
        while (all && load_acquired(duties.signals->transformed + threadIdx.x) != all && ++polls < most_polls) {
        }
        return polls < most_polls;
    }
};

} // namespace ambient::cuda
