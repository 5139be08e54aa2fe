// Arithmetic that the CPU functions share. The tests spend their time here, so it is written to be vectorised.
#pragma once

#include "ggml.h"

#include <cmath>
#include <numeric>
#include <vector>

// libllama is compiled for the oldest x86-64.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define AMBIENT_HOT __attribute__((target_clones("avx2", "default"), flatten))
#else
#define AMBIENT_HOT
#endif

namespace ambient::cpu {

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Every F16 value, by its bits.
inline const float *half_floats() {
    static const std::vector<float> values = [] {
        std::vector<float> all(1 << 16);
        for (size_t bits = 0; bits < all.size(); bits++) {
            all[bits] = ggml_fp16_to_fp32(ggml_fp16_t(bits));
        }
        return all;
    }();
    return values.data();
}

// The Walsh-Hadamard transform of each `size` values, which keeps their length and is its own inverse.
template <typename Value> void spread(Value *values, int count, int size) {
    for (int i = 0; i < count; i++) {
        values[i] = Value(values[i] / std::sqrt(double(size)));
    }
    for (int distance = 1; distance < size; distance *= 2) {
        for (int start = 0; start < count; start += 2 * distance) {
            for (int i = start; i < start + distance; i++) {
                const Value first = values[i], second = values[i + distance];
                values[i] = first + second;
                values[i + distance] = first - second;
            }
        }
    }
}

// Several sums, so that no addition waits for the one before.
template <int Count, typename Sum = double> Sum dot(const float *a, const float *b) {
    constexpr int lanes = 8;
    static_assert(Count % lanes == 0);
    Sum sums[lanes] = {};
    for (int first = 0; first < Count; first += lanes) {
#pragma GCC unroll 1 // left as a loop, it is vectorised
        for (int lane = 0; lane < lanes; lane++) {
            sums[lane] += Sum(a[first + lane]) * b[first + lane];
        }
    }
    return std::accumulate(sums, sums + lanes, Sum(0));
}

} // namespace ambient::cpu
