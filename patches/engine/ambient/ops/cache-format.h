// The types of KV cache that our attention reads. They are ggml's: a quantised block is an F16 scale and 32 levels.
#pragma once

#include "ambient/ops/layout.h"

namespace ambient {

enum class cache_format : int8_t { f16, q8_0, q4_0 };

constexpr int cache_block = 32;

// In a quantised cache, upstream stores keys and values after Walsh-Hadamard transforms of these sizes.
constexpr int key_spread = attention_head, value_spread = 64;

AMBIENT_SHARED constexpr int block_bytes(cache_format format) {
    return format == cache_format::f16 ? 64 : format == cache_format::q8_0 ? 34 : 18;
}

AMBIENT_SHARED constexpr int head_bytes(cache_format format) {
    return attention_head / cache_block * block_bytes(format);
}

// `peak` is the block's value of the largest size, with its sign.
AMBIENT_SHARED float scale_of(cache_format format, float peak) {
    return format == cache_format::q8_0 ? (peak < 0 ? -peak : peak) / 127 : peak / -8;
}

// A q4_0 level is stored with 8 added, and shares a byte with the one 16 further on.
AMBIENT_SHARED int level_of(cache_format format, float value, float scale) {
    const float steps = scale == 0 ? 0 : value * (1 / scale);
    if (format == cache_format::q8_0) {
        return int(steps + (steps < 0 ? -0.5f : 0.5f));
    }
    return steps < 7 ? int(steps + 8.5f) : 15;
}

struct cache_formats {
    cache_format keys, values;
};

} // namespace ambient
