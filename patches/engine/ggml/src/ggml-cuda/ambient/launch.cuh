// What a launcher needs to know about the card.
#pragma once

#include <cuda_runtime.h>

namespace ambient::cuda {

// The most that a thread block gets on sm_86 and sm_89. Larger cards are held to it, so that they measure our tiles.
constexpr int max_shared_bytes = 99 * 1024;

struct launch_target {
    cudaStream_t stream;
    int device;
    int multiprocessors;
};

template <auto Kernel, typename... Args>
void launch(const launch_target &target, dim3 grid, int threads, int shared_bytes, const Args &...args) {
    constexpr int default_limit = 48 * 1024;
    static thread_local unsigned long long raised_on_devices = 0;
    if (shared_bytes > default_limit && !(raised_on_devices >> target.device & 1)) {
        cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_shared_bytes);
        raised_on_devices |= 1ull << target.device;
    }
    Kernel<<<grid, threads, shared_bytes, target.stream>>>(args...);
}

} // namespace ambient::cuda
