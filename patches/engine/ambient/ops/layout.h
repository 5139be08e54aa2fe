// Byte layouts that the CPU functions, the CUDA kernels and the shaders must agree on.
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

// Widths are multiples of a chunk: the shortest run that is 16-byte aligned in every ternary format.
constexpr int chunk_blocks = 8;
constexpr int chunk_weights = chunk_blocks * block_weights;

// Batches up to this width take the kernels whose results do not depend on the width.
constexpr int narrow_columns = 32;

// Up to this width, the products and the quantiser's side rows give a column the same bits in any batch.
constexpr int invariant_columns = 64;

AMBIENT_SHARED constexpr bool is_ternary(weight_format format) { return format <= weight_format::q2_0; }

constexpr const char *name_of(weight_format format) {
    constexpr const char *names[] = {"PTQ1_0", "PQ2_0", "Q2_0", "Q4_0", "Q8_0", "Q4_K", "Q6_K"};
    return names[int(format)];
}

// Of block_weights weights. That is two of what ggml calls a block in Q2_0, and half of one in the K formats.
AMBIENT_SHARED constexpr int block_bytes(weight_format format) {
    constexpr int bytes[] = {28, 34, 36, 72, 136, 72, 105};
    return bytes[int(format)];
}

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

// The same for dense weights, as F16: their inputs are not rotated, so outliers would ruin an int8 record.
struct alignas(16) half_record {
    static constexpr float largest = 65504;

    uint16_t values[block_weights]; // in slot_of order
    uint16_t unused[8];
};

AMBIENT_SHARED constexpr int record_bytes(weight_format format) {
    return is_ternary(format) ? sizeof(activation_record) : sizeof(half_record);
}

// The kernels multiply raw digits (see digit_excess) and start each integer sum at this bias, which keeps it positive.
// Its bits are then also a subnormal float worth sum * 2^-149, so no int-to-float conversion is needed.
constexpr int32_t dot_bias = 1 << 16;
constexpr float dot_unit = 0x1p49f;

// A digit less its level. Each half of Q2_0 has a scale of its own, so one sum of quants could not correct both.
AMBIENT_SHARED constexpr int digit_excess(weight_format format) { return format == weight_format::q2_0 ? 0 : 1; }

// After this, fma(bits of the biased sum, lifted_scale, lifted_offset) * dot_unit = scale * sum of level * quant.
AMBIENT_SHARED void seal(activation_record &record, weight_format format, float scale, int32_t sum) {
    record.lifted_scale = scale * 0x1p100f;
    record.lifted_offset = -float(dot_bias + digit_excess(format) * sum) * (scale * (1.0f / dot_unit));
    record.scale = scale;
    record.sum = sum;
}

// Where element `e` of a block sits in its record. Four lanes unpack a weight block, 32 digits each, and the order
// within an integer dot product is free, so the activations go to wherever the digits fall.
AMBIENT_SHARED constexpr int slot_of(weight_format format, int e) {
    if (!is_ternary(format)) {
        return e / 16 % 2 * 64 + e / 32 * 16 + e % 16;
    }
    if (format == weight_format::pq2_0) {
        return e / 16 * 16 + e % 4 * 4 + e % 16 / 4;
    }
    if (format == weight_format::q2_0) { // each lane has 16 digits of either half
        return e % 64 / 16 * 32 + e / 64 * 16 + e % 4 * 4 + e % 16 / 4;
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

// A vector is divided by the root of its squares plus `added`, or of `least` if that is more.
struct length_floor {
    float added, least;
};

// What a step does with its tokens. Token t becomes entry t - base_at of the journal's half `half`, if that is not
// negative.
struct journal_plan {
    int half;
    int base_at;
    bool stores_base; // just before token base_at
};

// One sequence's row in one recurrent layer, in floats:
//     base state | inputs, half 0 | inputs, half 1 | journal, half 0 | journal, half 1
// A step adds its tokens to the journal while they fit, which saves writing the base state. Otherwise it starts the
// other half, because many thread blocks still read the entries of this one.
struct recurrent_layout {
    static constexpr int least_capacity = 3;

    int32_t key_heads;
    int32_t value_heads;
    int32_t depth; // tokens that can be rolled back

    AMBIENT_SHARED int capacity() const { return depth > least_capacity ? depth : least_capacity; }

    // For a step that finds `live` entries in half `half`; -1 for a new sequence.
    AMBIENT_SHARED journal_plan plan(int half, int live, int tokens, bool is_prompt = false) const {
        // Token by token, replaying a long journal would cost more than it saves.
        const int room = tokens == 1 ? least_capacity : capacity();
        if (live >= 0 && tokens <= narrow_columns && live + tokens <= room) {
            return {half, -live, false};
        }
        // The wide kernel rounds otherwise than a replay, so what a prompt leaves must not depend on the depth.
        const int revocable = is_prompt && tokens > narrow_columns ? 0 : depth;
        return {1 - half, tokens > revocable ? tokens - revocable : 0, true};
    }

    AMBIENT_SHARED int channels() const { return (2 * key_heads + value_heads) * delta_head; }
    AMBIENT_SHARED int state_floats() const { return value_heads * delta_head * delta_head; }

    // An entry holds the operands of one token's update: keys, deltas, decays.
    AMBIENT_SHARED int entry_deltas() const { return key_heads * delta_head; }
    AMBIENT_SHARED int entry_decays() const { return (key_heads + value_heads) * delta_head; }
    AMBIENT_SHARED int entry_floats() const { return entry_decays() + ceil_div(value_heads, 4) * 4; }

    // The convolution's inputs, from conv_history tokens before the journal's first.
    AMBIENT_SHARED int inputs(int half) const {
        return state_floats() + half * (conv_history + capacity()) * channels();
    }
    AMBIENT_SHARED int journal(int half) const { return inputs(2) + half * capacity() * entry_floats(); }
    AMBIENT_SHARED int row_floats() const { return journal(2); }

    // A snapshot is the start of a row whose journal is empty and whose current half is 0.
    AMBIENT_SHARED int snapshot_floats() const { return state_floats() + conv_history * channels(); }
};

constexpr int max_snapshots = 8;

// What changes from step to step for one sequence. It is a graph input, so that CUDA graphs replay.
struct sequence_control {
    int32_t row;
    int32_t half;                // the half to read
    int32_t live;                // journal entries to apply first; -1 for a new sequence, which starts from zero
    int32_t first_token, tokens; // in the micro-batch
    int32_t snapshots;
    int32_t snapshot_after[max_snapshots]; // ascending token indices
    float *snapshot_to[max_snapshots];     // layer after layer, snapshot_floats() each
    int32_t is_prompt;                     // its tokens are no drafts
};

// Tokens of one sequence that follow each other, both in a micro-batch and in its stream of the KV cache.
struct alignas(16) token_run {
    int32_t first, count;
    int32_t stream;
    int32_t earlier; // cells before them
};

// One key range's share of one head's attention: values weighted by exp(score - peak), and the sum of the weights.
// Where that is zero, the values mean nothing.
struct alignas(16) attention_part {
    float values[attention_head];
    float peak;
    float total;
    float unused[2];
};

constexpr int attention_tile = 32; // keys; tile i belongs to part i mod the number of parts
constexpr int max_attention_parts = 32;
constexpr int max_attention_group = 8; // query heads for each key head

// The vocabulary, dealt to groups in short runs. A language or a kind of word fills a stretch of ids, so each group
// gets its share of any, and the highest of each group stand in for the highest of all.
struct token_groups {
    static constexpr int run = 8, most_members = 1024;

    int32_t tokens;
    int32_t count;

    // It may lie past the vocabulary's end.
    AMBIENT_SHARED int token(int group, int member) const {
        return (member / run * count + group) * run + member % run;
    }

    // Orders a group's members by the leading bits of their values; of equals, the first is highest. It is never 0.
    AMBIENT_SHARED static uint32_t rank_key(uint32_t value_bits, int member) {
        const uint32_t ordered = value_bits >> 31 ? ~value_bits : value_bits | 0x80000000;
        return (ordered > most_members ? ordered - ordered % most_members : most_members) | (most_members - 1 - member);
    }
};

struct sifted_row {
    static constexpr int groups = 256, quota = 16, most_tokens = groups * token_groups::most_members;

    struct alignas(8) entry {
        int32_t token; // -1 where the group has fewer
        float logit;
    };

    struct alignas(8) range {
        float peak;  // of the entries
        float bound; // the highest logit that was left out
    };

    range ranges[groups];
    entry entries[groups][quota]; // by ascending token
};

} // namespace ambient
