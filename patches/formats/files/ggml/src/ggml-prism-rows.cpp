#include "ggml-quants.h"

extern "C" {
#include "ggml-prism-rows.h"
}

#include <algorithm>
#include <array>
#include <cmath>

namespace {

constexpr int block_size = QK_PTQ1_0;
static_assert(QK_PQ2_0 == block_size && sizeof(block_ptq1_0) == 28 && sizeof(block_pq2_0) == 34);

using levels = std::array<int16_t, block_size>;

int level(const block_ptq1_0 &block, int element) { return ptq1_0_level(&block, element); }
int level(const block_pq2_0 &block, int element) { return pq2_0_level(&block, element); }

template <typename Block> levels unpack(const Block &block) {
    levels out;
#pragma GCC unroll 128
    for (int e = 0; e < block_size; e++) {
        out[e] = int16_t(level(block, e));
    }
    return out;
}

void pack(block_ptq1_0 &block, const levels &in) {
    int numbers[sizeof block.qs] = {};
    for (int e = 0; e < block_size; e++) {
        const ptq1_0_place place = ptq1_0_locate(e);
        numbers[place.byte] += (in[e] + 1) * 81 / place.power;
    }
    std::transform(std::begin(numbers), std::end(numbers), block.qs, [](int n) { return (256 * n + 242) / 243; });
}

void pack(block_pq2_0 &block, const levels &in) {
    std::fill(std::begin(block.qs), std::end(block.qs), 0);
    for (int e = 0; e < block_size; e++) {
        block.qs[e / 4] |= std::clamp(in[e] + 1, 0, 3) << 2 * (e % 4);
    }
}

template <typename Block> void dequantise(const void *blocks, float *values, int64_t count) {
    for (const Block *block = static_cast<const Block *>(blocks); count > 0; block++, count -= block_size) {
        const float scale = ggml_fp16_to_fp32(block->d);
        for (const int16_t level : unpack(*block)) {
            *values++ = level * scale;
        }
    }
}

template <typename Block> void quantise(const float *values, void *blocks, int64_t count) {
    for (Block *block = static_cast<Block *>(blocks); count > 0; block++, values += block_size, count -= block_size) {
        float peak = 0;
        for (int e = 0; e < block_size; e++) {
            peak = std::max(peak, std::abs(values[e]));
        }
        const float inverse = peak > 0 ? 1 / peak : 0;
        levels rounded;
        std::transform(values, values + block_size, rounded.begin(), [&](float x) { return std::lround(x * inverse); });
        block->d = ggml_fp32_to_fp16(peak);
        pack(*block, rounded);
    }
}

template <typename Block> float dot(int count, const void *weights, const void *inputs) {
    const block_q8_0 *input = static_cast<const block_q8_0 *>(inputs);
    float sum = 0;
    for (const Block *block = static_cast<const Block *>(weights); count > 0; block++, count -= block_size) {
        const levels w = unpack(*block);
        float block_sum = 0;
        for (int first = 0; first < block_size; first += QK8_0, input++) {
            int integer_sum = 0;
#pragma GCC unroll 1 // left as a loop, it is vectorised
            for (int i = 0; i < QK8_0; i++) {
                integer_sum += w[first + i] * input->qs[i];
            }
            block_sum += ggml_fp16_to_fp32(input->d) * integer_sum;
        }
        sum += ggml_fp16_to_fp32(block->d) * block_sum;
    }
    return sum;
}

} // namespace

void dequantize_row_ptq1_0(const void *blocks, float *values, int64_t count) {
    dequantise<block_ptq1_0>(blocks, values, count);
}

void dequantize_row_pq2_0(const void *blocks, float *values, int64_t count) {
    dequantise<block_pq2_0>(blocks, values, count);
}

void quantize_row_ptq1_0_ref(const float *values, void *blocks, int64_t count) {
    quantise<block_ptq1_0>(values, blocks, count);
}

void quantize_row_pq2_0_ref(const float *values, void *blocks, int64_t count) {
    quantise<block_pq2_0>(values, blocks, count);
}

void ggml_vec_dot_ptq1_0_q8_0(int count, float *sum, size_t, const void *weights, size_t, const void *inputs, size_t,
                              int) {
    *sum = dot<block_ptq1_0>(count, weights, inputs);
}

void ggml_vec_dot_pq2_0_q8_0(int count, float *sum, size_t, const void *weights, size_t, const void *inputs, size_t,
                             int) {
    *sum = dot<block_pq2_0>(count, weights, inputs);
}
