// The few conversions that the CPU functions take from ggml, so that the benchmark needs no llama.cpp tree.
#pragma once

#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using ggml_fp16_t = uint16_t;
using ggml_bf16_t = uint16_t;

inline float ggml_fp16_to_fp32(ggml_fp16_t bits) { return __half2float(__half_raw{bits}); }

inline void ggml_fp16_to_fp32_row(const ggml_fp16_t *from, float *to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = ggml_fp16_to_fp32(from[i]);
    }
}

inline void ggml_fp32_to_fp16_row(const float *from, ggml_fp16_t *to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = __half_raw(__float2half_rn(from[i])).x;
    }
}

inline void ggml_bf16_to_fp32_row(const ggml_bf16_t *from, float *to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = __bfloat162float(__nv_bfloat16_raw{from[i]});
    }
}
