// What a launcher needs to know about the card.
#pragma once

#include "ambient/core/switches.h"

#include <atomic>
#include <cuda_runtime.h>

namespace ambient::cuda {

// What a multiprocessor of sm_86 or sm_89 holds. Its registers are those of every card since.
constexpr int rtx_shared_bytes = 100 * 1024, rtx_threads = 1536, rtx_blocks = 16;
constexpr int reserved_shared_bytes = 1024, shared_granule = 128; // for each thread block

// The most that each of so many thread blocks gets there. Larger cards are held to it, so that they measure our tiles.
constexpr int shared_bytes_of_each(int blocks) {
    return rtx_shared_bytes / blocks / shared_granule * shared_granule - reserved_shared_bytes;
}
constexpr int max_shared_bytes = shared_bytes_of_each(1);

// Each operation that needs scratch space asks for all of it, so that ggml's pool has grown after the first and cannot
// fail later.
constexpr size_t scratch_bytes = 64 << 20;

struct launch_target {
    cudaStream_t stream;
    int device;
    int multiprocessors;
};

constexpr int blocks_on_rtx(int threads, int shared_bytes) {
    const int taken = (shared_bytes + reserved_shared_bytes + shared_granule - 1) / shared_granule * shared_granule;
    return std::min({rtx_shared_bytes / taken, rtx_threads / threads, rtx_blocks});
}

// The least dynamic shared memory with which this card runs no more thread blocks at once than an RTX card.
template <typename Kernel> int padded_for_rtx(Kernel kernel, int device, int threads, int dynamic_bytes) {
    cudaFuncAttributes attributes;
    int blocks_here, bytes_here;
    cudaFuncGetAttributes(&attributes, kernel);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_here, kernel, threads, dynamic_bytes);
    cudaDeviceGetAttribute(&bytes_here, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device);
    const int static_bytes = int(attributes.sharedSizeBytes);
    const int blocks = blocks_on_rtx(threads, static_bytes + dynamic_bytes);
    const int too_large_for_more = (bytes_here / (blocks + 1) / shared_granule + 1) * shared_granule;
    return blocks_here <= blocks ? dynamic_bytes : too_large_for_more - reserved_shared_bytes - static_bytes;
}

// The dynamic shared memory to launch with. A kernel always asks for the same threads and bytes.
template <auto Kernel> int shared_bytes_for(int device, int threads, int asked) {
    constexpr int max_devices = 64;
    static std::atomic<int> known[max_devices]; // one more than the bytes, so that zero is unknown
    if (known[device] == 0) {
        int bytes = asked;
        cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
        if (at_rtx_occupancy()) {
            bytes = padded_for_rtx(Kernel, device, threads, asked);
            cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
        }
        known[device] = bytes + 1;
    }
    return known[device] - 1;
}

template <auto Kernel, typename... Args>
void launch(const launch_target &target, dim3 grid, int threads, int shared_bytes, const Args &...args) {
    Kernel<<<grid, threads, shared_bytes_for<Kernel>(target.device, threads, shared_bytes), target.stream>>>(args...);
}

} // namespace ambient::cuda
