// Buffers that live on both sides, a tally of checks, and timing with a cold cache.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/ops/ops.h"
#include "ggml.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_fp16.h>
#include <functional>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace bench {

using namespace ambient;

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

inline std::mt19937 random_bits(1);

enum class side { host, device };

// Exactly sized, so that compute-sanitizer sees any overrun. It starts as NaN, which exposes unwritten output.
template <typename T> struct buffer {
    std::vector<T> host;
    T *device = nullptr;

    explicit buffer(size_t count) : host(count) {
        std::memset(static_cast<void *>(host.data()), 0xff, bytes());
        require(cudaMalloc(&device, bytes()));
        require(cudaMemset(device, 0xff, bytes()));
    }
    template <typename Make> buffer(size_t count, Make make) : buffer(count) {
        for (size_t i = 0; i < count; i++) {
            host[i] = make(i);
        }
        upload();
    }
    buffer(const buffer &) = delete;
    ~buffer() { cudaFree(device); }

    size_t bytes() const { return host.size() * sizeof(T); }
    T *on(side where) { return where == side::host ? host.data() : device; }
    void upload() { require(cudaMemcpy(device, host.data(), bytes(), cudaMemcpyHostToDevice)); }

    std::vector<T> download() const {
        std::vector<T> copy(host.size());
        require(cudaGetLastError());
        require(cudaMemcpy(copy.data(), device, bytes(), cudaMemcpyDeviceToHost));
        return copy;
    }
};

inline void *scratch() {
    static buffer<uint8_t> space(cuda::scratch_bytes);
    return space.device;
}

inline auto normal(float mean = 0, float deviation = 1) {
    return [values = std::normal_distribution<float>(mean, deviation)](size_t) mutable { return values(random_bits); };
}

template <typename Op> void run_reference(const Op &op) {
    const int count = std::max(1u, std::thread::hardware_concurrency());
    std::vector<std::thread> threads;
    for (int i = 0; i < count; i++) {
        threads.emplace_back([&, i] { cpu::run(op, i, count); });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

// `bind` gives the operation with its operands on one side. Its kernel is found through `card()`'s namespace.
template <typename Bind> void run_on_both(Bind bind) {
    run_reference(bind(side::host));
    run(bind(side::device), card());
}

template <typename... Args> std::string text(const char *format, Args... args) {
    char line[200];
    std::snprintf(line, sizeof line, format, args...);
    return line;
}

inline int passed = 0, failed = 0;

inline void expect(bool holds, const std::string &what) {
    (holds ? passed : failed)++;
    if (!holds) {
        std::printf("FAILED %s\n", what.c_str());
    }
}

// The worst error over the reference's RMS; infinite for a NaN on either side.
// A few sums may cancel by chance, so their RMS counts as at least `least_rms`.
inline double worst_error(const std::vector<float> &got, const std::vector<float> &reference, double least_rms = 0) {
    double squares = 0, worst = 0;
    for (size_t i = 0; i < reference.size(); i++) {
        const double error = std::abs(double(got[i]) - reference[i]);
        squares += double(reference[i]) * reference[i];
        worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
    return worst / std::max(std::sqrt(squares / reference.size()), least_rms);
}

inline void expect_close(const std::vector<float> &got, const std::vector<float> &reference, double tolerance,
                         const std::string &what, double least_rms = 0) {
    const double relative = worst_error(got, reference, least_rms);
    expect(relative <= tolerance, text("%s: error %.2g of the RMS, limit %.2g", what.c_str(), relative, tolerance));
}

inline uint16_t to_half(float value) { return __half_as_ushort(__float2half_rn(value)); }

template <typename T> bool same_bits(const T *a, const T *b, size_t count) {
    return std::memcmp(a, b, count * sizeof(T)) == 0;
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
