// The reference path for PTQ1_0 and PQ2_0 on CUDA.
#pragma once

#include "common.cuh"
#include "ggml-prism.h"

static __device__ __forceinline__ void dequantize_ptq1_0(const void *blocks, int64_t index, int element, float2 &out) {
    const block_ptq1_0 *block = static_cast<const block_ptq1_0 *>(blocks) + index;
    const float scale = __half2float(__ushort_as_half(block->d));
    out = {ptq1_0_level(block, element) * scale, ptq1_0_level(block, element + 1) * scale};
}

static __device__ __forceinline__ void dequantize_pq2_0(const void *blocks, int64_t index, int element, float2 &out) {
    const block_pq2_0 *block = static_cast<const block_pq2_0 *>(blocks) + index;
    const float scale = __half2float(__ushort_as_half(block->d));
    out = {pq2_0_level(block, element) * scale, pq2_0_level(block, element + 1) * scale};
}

static inline bool ggml_cuda_is_prism(ggml_type type) { return type == GGML_TYPE_PTQ1_0 || type == GGML_TYPE_PQ2_0; }

// Multiplies a few columns as Q8_1, like the fork. Returns false for anything else, which is left to cuBLAS.
bool ggml_cuda_prism_mul_mat_vec(ggml_backend_cuda_context &ctx, const ggml_tensor *weights, const ggml_tensor *input,
                                 ggml_tensor *dst);
