// Whole rows of PTQ1_0 and PQ2_0 on the CPU, with the signatures of ggml's type traits.
#pragma once

#include "ggml-prism.h"
#include "ggml.h"

GGML_API void dequantize_row_ptq1_0(const void *blocks, float *values, int64_t count);
GGML_API void dequantize_row_pq2_0(const void *blocks, float *values, int64_t count);

GGML_API void quantize_row_ptq1_0_ref(const float *values, void *blocks, int64_t count);
GGML_API void quantize_row_pq2_0_ref(const float *values, void *blocks, int64_t count);

GGML_API void ggml_vec_dot_ptq1_0_q8_0(int count, float *sum, size_t sum_stride, const void *weights,
                                       size_t weight_stride, const void *inputs, size_t input_stride, int rows);
GGML_API void ggml_vec_dot_pq2_0_q8_0(int count, float *sum, size_t sum_stride, const void *weights,
                                      size_t weight_stride, const void *inputs, size_t input_stride, int rows);
