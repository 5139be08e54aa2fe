// The product for narrow batches, in any format and shape. Each weight is read and unpacked once for a tile's columns.
//
// The rows are dealt evenly to as many thread blocks as the card holds at once, so there is no last wave. A thread
// block walks along a tile of its rows, and its queue of copies runs on from one tile into the next.
//
// Warp w multiplies block w of every chunk, and the eight sums are added in order at the end, so a result depends on
// neither the tile, the card nor the batch's width.
#pragma once

#include "ambient/cuda/dense.cuh"
#include "ambient/cuda/fusion.cuh"
#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/prefix.cuh"
#include "ambient/cuda/rows.cuh"

namespace ambient::cuda {

// A tile has up to `Sets` sets of eight rows, and a stage `Chunks` chunks of each. Indexed rows lie apart, so two
// thread blocks share a multiprocessor there. Each has as many stages as fit.
template <weight_format Format, int Columns, int Sets, int Chunks = 1, bool Indexed = false> struct matvec_shape {
    static constexpr const char *name = "matvec";
    using sums =
        std::conditional_t<is_ternary(Format), ternary_sums<Format, Sets, Columns>, dense_sums<Format, Sets, Columns>>;
    static constexpr weight_format format = Format;
    static constexpr bool is_indexed = Indexed;
    static constexpr int columns = Columns, sets = Sets, chunks = Chunks, blocks = Chunks * chunk_blocks;
    static constexpr int resident = Indexed ? 2 : 1, threads = 32 * chunk_blocks, rows = 8 * Sets;

    static constexpr int run_bytes = blocks * block_bytes(Format), piece_bytes = run_bytes % 16 == 0 ? 16 : 8;
    static constexpr int row_pieces = run_bytes / piece_bytes;
    // An odd number of 16-byte pieces puts eight rows in different banks.
    static constexpr int row_stride = (ceil_div(run_bytes, 16) | 1) * 16;
    static constexpr int weight_bytes = rows * row_stride;
    static constexpr int record_size = record_bytes(Format), input_bytes = Columns * record_size; // of one block
    static constexpr int stage_bytes = weight_bytes + blocks * input_bytes;
    static constexpr int stages = std::min(shared_bytes_of_each(resident) / stage_bytes, 6);
    static constexpr int shared_bytes = stages * stage_bytes;
    static_assert(stages >= 2 && (Chunks == 1 || (Chunks == 2 && row_pieces <= 32)));

    // The warps' sums meet in the stage that was read last, some columns at a time.
    static constexpr int sum_stride = chunk_blocks * rows + (Columns == 4 ? 8 : 4);
    static constexpr int fitting_columns = stage_bytes / int(sizeof(float)) / sum_stride;
    static constexpr int pass_columns = fitting_columns >= Columns ? Columns : fitting_columns / 8 * 8;
    static_assert(pass_columns > 0);

    static tiling deal(const project_op &op, int multiprocessors) {
        return tiling::in_one_wave<matvec_shape>(op, multiprocessors, 8);
    }

    static void start(const project_op &op, const tiling &dealt, void *, const product_duties &duties,
                      const launch_target &target);
};

// A thread's part in filling the stages. The activations share the queue: a plain load would wait behind all the
// weights already asked for.
template <typename Shape> class stage_filler {
  public:
    __device__ __forceinline__ stage_filler(const project_op &op, const row_share &share, const uint8_t *shared)
        : op(op), share(share), chunks(unsigned(op.width) / chunk_weights),
          input_stride(chunk_blocks * op.columns * Shape::record_size) {
        const unsigned block = threadIdx.x / to_block, piece = threadIdx.x % to_block;
        const int first_column = blockIdx.y * Shape::columns;
        input_left = min(Shape::columns, op.columns - first_column) * Shape::record_size - piece * 16;
        input = static_cast<const uint8_t *>(op.in) +
                ((block * op.columns + first_column) * Shape::record_size + piece * 16);
        input_to = kept(shared_address(shared) + Shape::weight_bytes + block * Shape::input_bytes + piece * 16);
        weights_to = kept(shared_address(shared) + threadIdx.x / to_row * Shape::row_stride +
                          threadIdx.x % to_row * Shape::piece_bytes);
        aim();
    }

    // Asks for the next step, if there is one. It does not branch, so the assembler can spread it among the arithmetic.
    __device__ __forceinline__ void request(uint32_t stage_offset) const {
        request_weights(stage_offset);
        request_input(stage_offset);
    }

    __device__ __forceinline__ void request_weights(uint32_t stage_offset) const {
        const int my_rows = is_whole() || threadIdx.x % to_row < Shape::row_pieces / 2 ? rows_left : 0;
#pragma unroll
        for (int i = 0; i < rows_each; i++) {
            const uint8_t *from = rows[i] + chunk * (Shape::run_bytes / Shape::chunks);
            const uint32_t to = weights_to + stage_offset + i * rows_at_once * Shape::row_stride;
#pragma unroll
            for (int piece = 0; piece < Shape::row_pieces; piece += to_row) {
                const bool exists = piece == 0 || piece + int(threadIdx.x % to_row) < Shape::row_pieces;
                copy_async_if<Shape::piece_bytes>(to + piece * Shape::piece_bytes, from + piece * Shape::piece_bytes,
                                                  exists && i * rows_at_once < my_rows);
            }
        }
    }

    __device__ __forceinline__ void request_input(uint32_t stage_offset) const {
        const int my_input = is_whole() || threadIdx.x < Shape::threads / 2 ? input_left : 0;
        const uint8_t *from = input + chunk * input_stride;
#pragma unroll
        for (int at = 0; at < Shape::input_bytes; at += to_block * 16) {
            copy_async_if(input_to + stage_offset + at, from + at, at < my_input);
        }
        commit_copies();
    }

    __device__ __forceinline__ void advance() {
        chunk += Shape::chunks;
        if (chunk >= chunks) {
            chunk = 0;
            tile += Shape::rows;
            if (tile < share.rows) {
                aim();
            } else {
                rows_left = input_left = 0;
            }
        }
    }

  private:
    // Threads to a row of weights, and to one block's activations.
    static constexpr int to_row = Shape::row_pieces > 16 && Shape::row_pieces <= 32 ? 32 : 16;
    static constexpr int to_block = Shape::threads / Shape::blocks;
    static constexpr int rows_at_once = Shape::threads / to_row, rows_each = ceil_div(Shape::rows, rows_at_once);

    const project_op &op;
    const row_share &share;
    const uint32_t chunks, input_stride;
    const uint8_t *rows[rows_each], *input;
    uint32_t weights_to, input_to, chunk = 0;
    int tile = 0, rows_left, input_left;

    // A row's last stage may hold only one chunk of two.
    __device__ __forceinline__ bool is_whole() const { return Shape::chunks == 1 || chunk + 1 < chunks; }

    __device__ __forceinline__ void aim() {
        const int first = tile + threadIdx.x / to_row, piece = threadIdx.x % to_row;
        const uint32_t row_bytes = chunks * (Shape::run_bytes / Shape::chunks);
        rows_left = piece < Shape::row_pieces ? min(share.rows, tile + Shape::rows) - first : 0;
#pragma unroll
        for (int i = 0; i < rows_each; i++) {
            uint32_t row = share.first + first + i * rows_at_once;
            if constexpr (Shape::is_indexed) {
                row = op.chosen[min(row, share.height - 1)];
            }
            rows[i] = share.matrix + size_t(row) * row_bytes + piece * Shape::piece_bytes;
        }
    }
};

// One tile's results: adds up the warps' sums, and the residual. A thread takes one row, and every at_once-th column.
template <typename Shape> class tile_results {
  public:
    __device__ __forceinline__ tile_results(const project_op &op, const row_share &share, int tile)
        : op(op), columns(tile + row() < share.rows && column() < at_once
                              ? min(Shape::columns, op.columns - first_column()) - column()
                              : 0),
          stride(at_once * share.height),
          first_result(share.result(first_column() + column(), op.columns) + tile + row()) {
        // Asked for at once, so that the end does not wait for it.
        if constexpr (is_early) {
            load_residuals();
        }
    }

    __device__ __forceinline__ void store(typename Shape::sums &sums, float *partial) {
        if constexpr (!is_early) {
            load_residuals();
        }
#pragma unroll
        for (int first = 0; first < Shape::columns; first += Shape::pass_columns) {
            __syncthreads();
            float *to = partial + threadIdx.x / 32 * Shape::rows + threadIdx.x % 32 / 4;
            sums.for_each([&](int set, int eight, int column, float sum) {
                if (eight >= first && eight < first + Shape::pass_columns && (Shape::columns > 1 || column == 0)) {
                    to[(eight - first + column) * Shape::sum_stride + 8 * set] = sum;
                }
            });
            __syncthreads();
#pragma unroll
            for (int i = 0; i < each; i++) {
                if (i * at_once < first + Shape::pass_columns && (i + 1) * at_once > first) {
                    const unsigned place = column() + i * at_once - first;
                    const bool in_pass = place < Shape::pass_columns;
                    const float *from = partial + (in_pass ? place : 0) * Shape::sum_stride + row();
                    float sum = from[0];
#pragma unroll
                    for (int other = 1; other < chunk_blocks; other++) {
                        sum += from[other * Shape::rows];
                    }
                    store_if(op.out + first_result + i * stride, fmaf(sum, Shape::sums::unit, residuals[i]),
                             in_pass && i * at_once < columns);
                }
            }
        }
    }

  private:
    static constexpr int at_once = Shape::threads / Shape::rows, each = ceil_div(Shape::columns, at_once);
    static constexpr bool is_early = each <= 3;

    const project_op &op;
    const int columns, stride; // of this thread's
    const size_t first_result;
    float residuals[each] = {};

    __device__ __forceinline__ static int row() { return threadIdx.x % Shape::rows; }
    __device__ __forceinline__ static int column() { return threadIdx.x / Shape::rows; }
    __device__ __forceinline__ static int first_column() { return blockIdx.y * Shape::columns; }

    __device__ __forceinline__ void load_residuals() {
        if (op.residual) {
#pragma unroll
            for (int i = 0; i < each; i++) {
                residuals[i] = load_if(op.residual + first_result + i * stride, i * at_once < columns);
            }
        }
    }
};

// Adds this warp's block of chunk `chunk` of the stage. Rows and columns past the end hold
// stale bytes; their sums are not stored.
template <typename Shape>
__device__ __forceinline__ void add_chunk(typename Shape::sums &sums, const uint8_t *stage, int chunk) {
    const int block = chunk * chunk_blocks + threadIdx.x / 32;
    const uint8_t *row = stage + threadIdx.x % 32 / 4 * Shape::row_stride;
    const uint8_t *input = stage + Shape::weight_bytes + block * Shape::input_bytes;
    if constexpr (is_ternary(Shape::format)) {
        const auto *records = reinterpret_cast<const activation_record *>(input);
        sums.add(row + block * block_bytes(Shape::format), 8 * Shape::row_stride,
                 sums.operands_of([&](int column) -> auto & { return records[column]; }),
                 [&](int column) { return lift_of(records[column]); });
    } else {
        sums.add(row, block, 8 * Shape::row_stride, input);
    }
}

template <typename Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::resident)
    matvec_kernel(const __grid_constant__ project_op op, const row_split split,
                  const __grid_constant__ product_duties duties) {
    extern __shared__ __align__(16) uint8_t shared[];
    const row_share share(op.stack, split, blockIdx.x);
    stage_filler<Shape> filler(op, share, shared);
    constexpr uint32_t last_stage = Shape::shared_bytes - Shape::stage_bytes;
    fused_input<!Shape::is_indexed && Shape::columns <= fewest_columns(Shape::format)> fused(duties);
    uint32_t stage = 0, spent = 0, with_weights = 0;
    if (fused.exists()) {
        fused.make(shared + last_stage, [&] {
            stage_filler<Shape> ahead = filler;
#pragma unroll 1
            for (; with_weights < min(fused_lead_stages, Shape::stages - 1) * Shape::stage_bytes;
                 with_weights += Shape::stage_bytes) {
                ahead.request_weights(with_weights);
                ahead.advance();
            }
        });
    }
#pragma unroll 1
    for (; spent < last_stage; spent += Shape::stage_bytes) {
        if (spent >= with_weights) {
            filler.request_weights(spent);
        }
        filler.request_input(spent);
        filler.advance();
    }
#pragma unroll 1
    for (int tile = 0; tile < share.rows; tile += Shape::rows) {
        tile_results<Shape> results(op, share, tile);
        typename Shape::sums sums;
        const auto step = [&](int chunks) {
            await_copies<Shape::stages - 2>();
            __syncthreads();
            // Copies are cheaper among the arithmetic, but with two stages nothing would be on its way meanwhile.
            if constexpr (Shape::stages == 2) {
                filler.request(spent);
            }
#pragma unroll
            for (int chunk = 0; chunk < chunks; chunk++) {
                add_chunk<Shape>(sums, shared + stage, chunk);
            }
            if constexpr (Shape::stages > 2) {
                filler.request(spent);
            }
            spent = stage;
            stage = stage == last_stage ? 0 : stage + Shape::stage_bytes;
            filler.advance();
        };
        int left = unsigned(op.width) / chunk_weights;
#pragma unroll 1
        for (; left >= Shape::chunks; left -= Shape::chunks) {
            step(Shape::chunks);
        }
        if (Shape::chunks > 1 && left > 0) {
            step(1);
        }
        if (tile + Shape::rows >= share.rows && blockIdx.y == 0) {
            duties.next.start(blockIdx.x, gridDim.x);
        }
        results.store(sums, reinterpret_cast<float *>(shared + spent));
    }
    fused.leave();
}

template <weight_format Format, int Columns, int Sets, int Chunks, bool Indexed>
void matvec_shape<Format, Columns, Sets, Chunks, Indexed>::start(const project_op &op, const tiling &dealt, void *,
                                                                 const product_duties &duties,
                                                                 const launch_target &target) {
    launch<matvec_kernel<matvec_shape>>(target, dim3(dealt.split.count, dealt.column_tiles), threads, shared_bytes, op,
                                        dealt.split, duties);
}

} // namespace ambient::cuda
