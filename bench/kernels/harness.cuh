// The checks' way to a CUDA card, and timing with a cold cache.
#pragma once

#pragma nv_diag_suppress 1675 // the CPU functions have pragmas for GCC

#include "ambient/checks/all.h"
#include "ambient/cuda/adapt.cuh"
#include "ambient/cuda/attend.cuh"
#include "ambient/cuda/fetch.cuh"
#include "ambient/cuda/mask.cuh"
#include "ambient/cuda/pick.cuh"
#include "ambient/cuda/project.cuh"
#include "ambient/cuda/quantise.cuh"
#include "ambient/cuda/rank.cuh"
#include "ambient/cuda/recur.cuh"
#include "ambient/cuda/rotate.cuh"

#include <cstdlib>
#include <functional>
#include <type_traits>

namespace bench {

using namespace ambient;
using namespace ambient::checks;

inline void require(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
        std::exit(2);
    }
}

inline const cuda::launch_target &card() {
    static const cuda::launch_target target = [] {
        cuda::launch_target found = {};
        require(cudaStreamCreate(&found.stream));
        require(cudaDeviceGetAttribute(&found.multiprocessors, cudaDevAttrMultiProcessorCount, 0));
        return found;
    }();
    return target;
}

inline void *scratch() {
    static buffer<uint8_t> space(cuda::scratch_bytes);
    return space.device;
}

// Several times any card's L2 cache. Timed launches take their large operand from it in turn, so each finds it cold.
constexpr size_t cold_bytes = size_t(1) << 30;

inline uint8_t *take_cold(size_t count) {
    static uint8_t *start = nullptr;
    static size_t next = 0;
    if (!start) {
        // Random bits draw realistic power; the mask keeps them finite as F16 and as F32.
        buffer<uint32_t> pattern(1 << 20, [](size_t) { return uint32_t(random_bits()) & 0xbbffbbff; });
        require(cudaMalloc(&start, cold_bytes));
        for (size_t at = 0; at < cold_bytes; at += pattern.bytes()) {
            require(cudaMemcpy(start + at, pattern.device, pattern.bytes(), cudaMemcpyDeviceToDevice));
        }
    }
    const size_t first = next + count > cold_bytes ? 0 : next;
    next = (first + count + 255) / 256 * 256;
    return start + first;
}

// Microseconds for one call, replayed back to back from a CUDA graph as in a real step: the gap between kernels counts.
inline double microseconds(const std::function<void()> &enqueue, int calls = 64) {
    const cudaStream_t stream = card().stream;
    enqueue();
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    for (int i = 0; i < calls; i++) {
        enqueue();
    }
    require(cudaStreamEndCapture(stream, &graph));
    require(cudaGraphInstantiate(&replay, graph, 0));
    cudaEvent_t start, end;
    require(cudaEventCreate(&start));
    require(cudaEventCreate(&end));
    float times[5];
    for (float &time : times) {
        require(cudaEventRecord(start, stream));
        require(cudaGraphLaunch(replay, stream));
        require(cudaEventRecord(end, stream));
        require(cudaEventSynchronize(end));
        require(cudaEventElapsedTime(&time, start, end));
    }
    cudaEventDestroy(start);
    cudaEventDestroy(end);
    cudaGraphExecDestroy(replay);
    cudaGraphDestroy(graph);
    std::sort(std::begin(times), std::end(times));
    return times[2] * 1000.0 / calls;
}

} // namespace bench

namespace ambient::checks {

void *allocate(size_t bytes, side place) {
    void *address = nullptr;
    bench::require(place == side::host ? cudaMallocHost(&address, bytes) : cudaMalloc(&address, bytes));
    return address;
}

void release(void *address) {
    cudaPointerAttributes found;
    bench::require(cudaPointerGetAttributes(&found, address));
    bench::require(found.type == cudaMemoryTypeHost ? cudaFreeHost(address) : cudaFree(address));
}

void copy_to_card(void *to, const void *from, size_t bytes) {
    bench::require(cudaGetLastError());
    bench::require(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

void copy_from_card(void *to, const void *from, size_t bytes) { copy_to_card(to, from, bytes); }

template <typename Op> void launch(const Op &op) {
    if constexpr (std::is_same_v<Op, recur_op>) {
        cuda::run(op, bench::scratch(), bench::card());
    } else {
        cuda::run(op, bench::card());
    }
}

int product_tilings() { return 4; }

// As on cards of other sizes.
void launch_product(const project_op &op, int tiling) {
    const int multiprocessors[] = {bench::card().multiprocessors, 82, 128, 3};
    cuda::run(op, bench::scratch(), {bench::card().stream, 0, multiprocessors[tiling]});
}

bool rounds_wide_recurrences() { return true; }
void launch_stepwise(const recur_op &op) { cuda::launch_stepwise(op, bench::card()); }

} // namespace ambient::checks
