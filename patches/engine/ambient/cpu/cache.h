// One head of one cell of the KV cache, to and from floats.
#pragma once

#include "ambient/cpu/math.h"
#include "ambient/ops/cache-format.h"

#include <algorithm>
#include <cstring>

namespace ambient::cpu {

inline void store_head(cache_format format, const float *values, uint8_t *head) {
    if (format == cache_format::f16) {
        return ggml_fp32_to_fp16_row(values, reinterpret_cast<ggml_fp16_t *>(head), attention_head);
    }
    for (const float *end = values + attention_head; values < end; values += cache_block, head += block_bytes(format)) {
        const auto is_smaller = [](float a, float b) { return std::abs(a) < std::abs(b); };
        const float scale = scale_of(format, *std::max_element(values, values + cache_block, is_smaller));
        ggml_fp32_to_fp16_row(&scale, reinterpret_cast<ggml_fp16_t *>(head), 1);
        for (int i = 0; 2 + i < block_bytes(format); i++) {
            const int later = format == cache_format::q4_0 ? level_of(format, values[i + 16], scale) : 0;
            head[2 + i] = uint8_t(level_of(format, values[i], scale) | later << 4);
        }
    }
}

inline void load_head(cache_format format, const uint8_t *head, float *values) {
    const float *const halves = half_floats();
    for (float *end = values + attention_head; values < end; values += cache_block, head += block_bytes(format)) {
        const uint16_t *bits = reinterpret_cast<const uint16_t *>(head);
        for (int i = 0; i < cache_block; i++) {
            values[i] = format == cache_format::f16    ? halves[bits[i]]
                        : format == cache_format::q8_0 ? halves[bits[0]] * int8_t(head[2 + i])
                                                       : halves[bits[0]] * ((head[2 + i % 16] >> i / 16 * 4 & 15) - 8);
        }
    }
}

} // namespace ambient::cpu
