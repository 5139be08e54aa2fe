// The few conversions that the CPU functions take from ggml, so that the shaders can be checked without llama.cpp.
#pragma once

#include <cstdint>

using ggml_fp16_t = uint16_t;
using ggml_bf16_t = uint16_t;

inline float ggml_fp16_to_fp32(ggml_fp16_t bits) { return float(__builtin_bit_cast(_Float16, bits)); }

inline void ggml_fp32_to_fp16_row(const float *from, ggml_fp16_t *to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = __builtin_bit_cast(ggml_fp16_t, _Float16(from[i]));
    }
}

inline void ggml_bf16_to_fp32_row(const ggml_bf16_t *from, float *to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = __builtin_bit_cast(float, uint32_t(from[i]) << 16);
    }
}
