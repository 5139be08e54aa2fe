// Byte layouts that the CPU functions and the CUDA kernels must agree on.
#pragma once

#include "ambient/tree/weight-format.h"

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define AMBIENT_SHARED __host__ __device__ inline
#else
#define AMBIENT_SHARED inline
#endif

namespace ambient {

constexpr int block_weights = 128;

// Rows are staged eight blocks at a time: the shortest run that is 16-byte aligned in both formats.
constexpr int chunk_blocks = 8;
constexpr int chunk_weights = chunk_blocks * block_weights;

// Batches up to this width take the kernels whose results do not depend on the width.
constexpr int narrow_columns = 16;

AMBIENT_SHARED constexpr int block_bytes(weight_format format) { return format == weight_format::ptq1_0 ? 28 : 34; }

AMBIENT_SHARED constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// 128 quantised activations of one column. Records are stored [block][column], so that the columns which meet one
// weight block are adjacent; the 144-byte stride also keeps their shared-memory reads free of bank conflicts.
struct alignas(16) activation_record {
    int8_t quants[block_weights]; // in slot_of order
    float lifted_scale;           // see seal()
    float lifted_offset;
    float scale;
    int32_t sum;
};
static_assert(sizeof(activation_record) == 144);

// The kernels multiply raw digits (level + 1) and start each integer sum at this bias, which keeps it positive.
// Its bits are then also a subnormal float worth sum * 2^-149, so no int-to-float conversion is needed.
constexpr int32_t dot_bias = 1 << 16;
constexpr float dot_unit = 0x1p49f;

// After this, fma(bits of the biased sum, lifted_scale, lifted_offset) * dot_unit = scale * sum of level * quant.
AMBIENT_SHARED void seal(activation_record &record, float scale, int32_t sum) {
    record.lifted_scale = scale * 0x1p100f;
    record.lifted_offset = -float(dot_bias + sum) * (scale * (1.0f / dot_unit));
    record.scale = scale;
    record.sum = sum;
}

// Where element `e` of a block sits in its record. Four lanes unpack a weight block, 32 digits each, and the order
// within an integer dot product is free, so the activations go to wherever the digits fall.
AMBIENT_SHARED constexpr int slot_of(weight_format format, int e) {
    if (format == weight_format::pq2_0) {
        return e / 16 * 16 + e % 4 * 4 + e % 16 / 4;
    }
    if (e < 80) {
        return e % 16 / 4 * 32 + e / 16 * 4 + e % 4;
    }
    if (e < 120) {
        return e % 8 / 2 * 32 + 20 + (e - 80) / 8 * 2 + e % 2;
    }
    return (e - 120) / 2 * 32 + 30 + e % 2;
}

constexpr int delta_head = 128; // keys and values of the gated delta net
constexpr int conv_history = 3; // inputs that its convolution remembers
constexpr int attention_head = 256;

// One sequence's row in one recurrent layer, in floats:
//     base state | inputs, half 0 | inputs, half 1 | journal, half 0 | journal, half 1
// A step reads one half and writes the other, because many thread blocks read the same entries.
struct recurrent_layout {
    int32_t key_heads;
    int32_t value_heads;
    int32_t depth; // tokens that can be rolled back

    AMBIENT_SHARED int channels() const { return (2 * key_heads + value_heads) * delta_head; }
    AMBIENT_SHARED int state_floats() const { return value_heads * delta_head * delta_head; }

    // An entry holds the operands of one token's update: keys, deltas, decays.
    AMBIENT_SHARED int entry_deltas() const { return key_heads * delta_head; }
    AMBIENT_SHARED int entry_decays() const { return (key_heads + value_heads) * delta_head; }
    AMBIENT_SHARED int entry_floats() const { return entry_decays() + ceil_div(value_heads, 4) * 4; }

    // The convolution's inputs, from conv_history tokens before the journal's first.
    AMBIENT_SHARED int inputs(int half) const { return state_floats() + half * (conv_history + depth) * channels(); }
    AMBIENT_SHARED int journal(int half) const { return inputs(2) + half * depth * entry_floats(); }
    AMBIENT_SHARED int row_floats() const { return journal(2); }

    // A snapshot is the start of a row whose journal is empty and whose current half is 0.
    AMBIENT_SHARED int snapshot_floats() const { return state_floats() + conv_history * channels(); }
};

constexpr int max_snapshots = 8;

// What changes from step to step for one sequence. It is a graph input, so that CUDA graphs replay.
struct sequence_control {
    int32_t row;
    int32_t half; // the half to read
    int32_t live; // journal entries to apply first; -1 for a new sequence, which starts from zero
    int32_t snapshots;
    int32_t snapshot_after[max_snapshots]; // ascending token indices
    float *snapshot_to[max_snapshots];     // layer after layer, snapshot_floats() each
};

// One key range's share of one head's attention: values weighted by exp(score - peak), and the sum of the weights.
struct alignas(16) attention_part {
    float values[attention_head];
    float peak;
    float total;
    float unused[2];
};

constexpr int attention_tile = 32; // keys; tile i belongs to part i mod the number of parts
constexpr int max_attention_parts = 32;
constexpr int max_attention_group = 8; // query heads for each key head

} // namespace ambient
