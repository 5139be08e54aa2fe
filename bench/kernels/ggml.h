// Stands in for ggml's header when the CPU functions are compiled into the benchmark.
#pragma once

#include <cstdint>

using ggml_fp16_t = uint16_t;
using ggml_bf16_t = uint16_t;

float ggml_fp16_to_fp32(ggml_fp16_t bits);
void ggml_fp16_to_fp32_row(const ggml_fp16_t *from, float *to, int64_t count);
void ggml_fp32_to_fp16_row(const float *from, ggml_fp16_t *to, int64_t count);
void ggml_bf16_to_fp32_row(const ggml_bf16_t *from, float *to, int64_t count);
