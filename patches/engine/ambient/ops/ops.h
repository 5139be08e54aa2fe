// The engine's operations as plain arguments. Each has a CPU function, which defines it, a kernel and a shader.
// All float matrices are contiguous, a column (token) after another.
#pragma once

#include "ambient/ops/cache-format.h"

#include <cmath>

namespace ambient {

// What is computed on the way into the quantiser.
enum class prologue : int32_t {
    none,
    rms_norm,       // norm(x) * weight
    swiglu,         // silu(gate) * x
    gated_norm,     // norm(each head of x) * weight * silu(gate)
    attention_gate, // x * sigmoid(gate), where gate is the second half of each head of the query projection
    attention_join, // the same, with x joined from attention_part[column][head][parts]
};

constexpr int max_matrices = 3;

// Up to three matrices of one format and width, whose rows are numbered through.
struct matrix_stack {
    int32_t rows[max_matrices]; // 0 for an absent matrix
    const uint8_t *weights[max_matrices];

    AMBIENT_SHARED int total_rows() const { return rows[0] + rows[1] + rows[2]; }

    AMBIENT_SHARED const uint8_t *row(int index, int row_bytes) const {
        const int second = index - rows[0], third = second - rows[1];
        const uint8_t *const a = weights[0], *const b = weights[1], *const c = weights[2]; // or a kernel branches
        const uint8_t *matrix = second < 0 ? a : third < 0 ? b : c;
        return matrix + size_t(uint32_t(second < 0 ? index : third < 0 ? second : third)) * uint32_t(row_bytes);
    }

    // Each matrix's results follow those of the one before, a column after another.
    AMBIENT_SHARED size_t result(int index, int column, int columns) const {
        const int second = rows[0], third = second + rows[1],
                  before = index < second  ? 0
                           : index < third ? second
                                           : third;
        return size_t(before) * (columns - 1) + size_t(column) * rows[(index >= second) + (index >= third)] + index;
    }
};

// Prologue, head permutation, sign flip, Walsh-Hadamard transform, int8. For a dense format: prologue and F16.
struct quantise_op {
    prologue kind;
    weight_format format;
    int32_t width;
    int32_t columns;
    int32_t hadamard;  // 512, 1024 or 4096; 0 for a dense format
    int16_t key_heads; // to group heads of delta_head values by; 0 for no permutation
    int16_t parts;
    int16_t prefetch_kib; // of the next weights, which the products that read this start on; changes no result
    bool is_deferred;     // a backend may leave it to the first product that reads it
    bool is_spread;       // the parts are of values that the cache holds transformed
    float epsilon;
    const float *x;
    const float *gate;
    const float *weight;
    const float *signs; // may be null
    void *out;          // [block][column], in the format's records

    // rms_norm only: two thin matrices that read the normalised, unrotated input, and so share its launch.
    int32_t side_rows; // of each; 0 for none
    bool side_is_bf16; // or else F32
    const void *side[2];
    float *side_out; // [matrix][column][row]

    // The element of the prologue's result that lands at `i`.
    AMBIENT_SHARED int source_of(int i) const {
        if (key_heads == 0) {
            return i;
        }
        const int head = i / delta_head, repeat = width / delta_head / key_heads;
        return (head / repeat + head % repeat * key_heads) * delta_head + i % delta_head;
    }
};

// Matrices times one quantised input.
struct project_op {
    weight_format format;
    int32_t width;
    int32_t columns;
    matrix_stack stack;
    const void *in;
    const float *residual; // shaped like `out`; may be null
    const int32_t *chosen; // if not null, row i is row chosen[i] of the only matrix; for narrow batches
    float *out;

    AMBIENT_SHARED int total_rows() const { return stack.total_rows(); }
    AMBIENT_SHARED int row_bytes() const { return int(unsigned(width) / block_weights) * block_bytes(format); }
    AMBIENT_SHARED size_t result(int row, int column) const { return stack.result(row, column, columns); }
};

// Adds an adapter's term to the results of the matrices that read one input: see graph/adapters.h.
struct adapt_op {
    static constexpr int most_targets = 4, rank_step = 16, digits = 6;
    static constexpr int all_ones = 364; // in base 3; adding it turns a number's levels into digits

    int32_t columns;
    int32_t rank;               // a multiple of rank_step
    int32_t digit_rows;         // of all targets, and perhaps of further ones
    int32_t rows[most_targets]; // 0 for an absent target
    float scale;
    const float *results[most_targets];
    const float *of_digits; // the product's results for them
    const uint16_t *up;     // F16 [the targets' rows, numbered through][rank]
    const float *residual;  // for a single target; may be null
    float *out;             // one target after another

    AMBIENT_SHARED static int digit_row(int target, int digit, int r, int rank) {
        return (target * digits + digit) * rank + r;
    }

    // The first matrix's row `r` times the input.
    AMBIENT_SHARED float low_rank(int target, int r, int column) const {
        float sum = 0;
        for (int digit = digits - 1; digit >= 0; digit--) {
            sum = fmaf(sum, 3, of_digits[size_t(column) * digit_rows + digit_row(target, digit, r, rank)]);
        }
        return sum;
    }

    struct share {
        int32_t target, first, height, rows_before;
        const float *results;
    };

    // Each target's rows are cut into shares of so many.
    AMBIENT_SHARED share share_of(int index, int rows_each) const {
        share found = {};
        for (int target = 0, before = 0; target < most_targets; before += rows[target++]) {
            if (index >= 0) {
                found = {target, index * rows_each, rows[target], before, results[target]};
            }
            index -= ceil_div(rows[target], rows_each);
        }
        return found;
    }
};

// Convolution, gates, key and query norms and the gated delta rule, on the cache itself.
struct recur_op {
    recurrent_layout layout;
    int32_t layer;  // among the recurrent ones
    int32_t tokens; // of each sequence; if that is narrow, some may have fewer
    int32_t sequences;
    length_floor floor;
    const float *qkv;
    const float *alpha;
    const float *beta;
    const float *conv; // [channel][tap]
    const float *dt_bias;
    const float *decay_rate;
    const sequence_control *control;
    float *cache;
    float *out;

    AMBIENT_SHARED journal_plan plan(const sequence_control &sequence) const {
        return layout.plan(sequence.half, sequence.live, sequence.tokens, sequence.is_prompt);
    }
};

// Query and key norms and interleaved M-RoPE; keys and values go to the cache, queries to `out`.
struct rotate_op {
    int32_t heads; // zero where there are no queries
    int32_t kv_heads;
    int32_t tokens;
    int32_t rotated; // leading dimensions of each head
    uint8_t sections[4];
    float frequency_step; // ratio of each pair's frequency to the one before
    float epsilon;
    bool spreads_keys, spreads_values; // and the queries with the keys
    cache_formats formats;
    const float *q; // each head followed by its gate
    const float *k;
    const float *v;
    const float *q_weight;
    const float *k_weight;
    const int32_t *positions; // four planes
    const int64_t *cells;
    uint8_t *k_cache;
    uint8_t *v_cache;
    float *out;

    AMBIENT_SHARED int plane_of(int pair) const {
        const int sector = pair % (sections[0] + sections[1] + sections[2] + sections[3]);
        const int plane = sector % 3;
        const int length = plane == 0 ? sections[0] : plane == 1 ? sections[1] : sections[2];
        return sector < 3 * length ? plane : 3;
    }
};

// The tiles of keys that one part reads: every `stride`-th, less `skipped` of those after the first.
struct tile_walk {
    int32_t first, stride, skipped, count;

    AMBIENT_SHARED int first_key(int index) const {
        return (first + (index + (index > 0 ? skipped : 0)) * stride) * attention_tile;
    }
};

// Attention over the cache, in parts that the quantiser joins. It has a mask, or a bundle's runs in place of the
// streams. A run's tokens see the cells up to their own, `tokens` is the most that one has, and `keys` is unused.
struct attend_op {
    // For runs that are not narrow. A row is one query head of one token.
    static constexpr int wide_rows = 128, least_wide_keys = 256;

    int32_t heads;
    int32_t kv_heads;
    int32_t tokens; // of each stream
    int32_t streams;
    int32_t keys; // a multiple of attention_tile
    int32_t parts;
    float scale;
    int32_t window; // if positive, a narrow run sees the first tile of each part, and at least so many of the last keys
    cache_formats formats;
    size_t stream_cells;
    const float *q;
    const uint8_t *k_cache;
    const uint8_t *v_cache;
    const uint16_t *mask; // F16 [stream][token][key]
    const token_run *runs;
    attention_part *out;

    AMBIENT_SHARED token_run run(int index) const {
        if (!runs) {
            return {index * tokens, tokens, index, keys - tokens};
        }
        return {runs[index].first - runs[0].first, runs[index].count, runs[index].stream, runs[index].earlier};
    }

    AMBIENT_SHARED size_t head_at(int stream, int key, int kv_head) const {
        return (stream * stream_cells + key) * kv_heads + kv_head;
    }

    // For the run's first so many tokens. A short prompt leaves parts empty, since each has a cost of its own.
    AMBIENT_SHARED tile_walk wide_walk(const token_run &run, int part, int first_tokens) const {
        const int worthwhile = ceil_div(run.earlier + run.count, least_wide_keys);
        const int stride = worthwhile < parts ? worthwhile : parts;
        const int count = ceil_div(ceil_div(run.earlier + first_tokens, attention_tile) - part, stride);
        return {part, stride, 0, part < stride ? count : 0};
    }

    AMBIENT_SHARED tile_walk narrow_walk(const token_run &run, int part) const {
        const int unseen = window > 0 ? (run.earlier - window) / (parts * attention_tile) - 1 : 0;
        const int skipped = unseen > 0 ? unseen : 0;
        return {part, parts, skipped,
                ceil_div(ceil_div(run.earlier + run.count, attention_tile) - part, parts) - skipped};
    }

    // Enough for about one wave of thread blocks, or for three where they are long, which few cards leave a gap in.
    static int wide_parts(int heads, int kv_heads, int tokens, int streams) {
        const int blocks = kv_heads * ceil_div(tokens * heads / kv_heads, wide_rows) * streams;
        const int parts = (tokens < 256 ? 128 : 384) / blocks;
        return parts < 1 ? 1 : parts < max_attention_parts ? parts : max_attention_parts;
    }
};

// A causal mask: each token sees the cells of its stream up to its own position.
struct mask_op {
    static constexpr int32_t empty_cell = INT32_MAX;

    int32_t keys;
    int32_t tokens; // of each stream
    int32_t streams;
    const int32_t *positions; // [stream][token], then [stream][key]
    uint16_t *out;            // F16 [stream][token][key]

    AMBIENT_SHARED void write(int token, int key) const {
        constexpr uint16_t minus_infinity = 0xfc00;
        const int32_t cell = positions[streams * tokens + token / tokens * keys + key];
        out[size_t(token) * keys + key] = cell <= positions[token] ? 0 : minus_infinity;
    }
};

// The token with the highest logit of each row; of equals, the first.
struct pick_op {
    int32_t count;
    int32_t rows;
    int32_t first_draft;
    const float *logits;
    const int32_t *tokens; // that the logits are of; null for the whole vocabulary
    int32_t *drafts;       // gets the tokens too, from `first_draft` on; it outlives the graph
    int32_t *out;

    AMBIENT_SHARED void choose(int row, int index) const {
        out[row] = drafts[first_draft + row] = tokens ? tokens[index] : index;
    }
};

// Keeps the list of tokens that drafts are chosen from: those that the model has lately ranked highest. A token's score
// is the most that its logit has risen above its group's mean, less `fading` for each pass since.
struct nominate_op {
    static constexpr float fading = 0.1f, highest_score = 100;

    token_groups vocabulary;
    int32_t rows;
    int32_t quota; // of each group, which has at least so many tokens
    const float *logits;
    float *scores;   // of every token; they outlive the graph
    int32_t *chosen; // [group][quota], likewise
};

// The highest logits of each row, which are all that most samplers need. `out` lies in the host's memory.
struct sift_op {
    sifted_row *out;
    int32_t tokens;
    int32_t rows;
    const float *logits;

    AMBIENT_SHARED token_groups vocabulary() const { return {tokens, sifted_row::groups}; }
};

// Rows of an embedding table, still packed. The table is no source of the node, or ggml would copy it to the card.
struct fetch_op {
    const uint8_t *table;
    int32_t row_bytes;
    int32_t rows;
    const int32_t *tokens; // or codes of drafts
    const int32_t *drafts; // may be null if there is no such code
    uint8_t *out;

    // Its own inverse.
    AMBIENT_SHARED static int32_t code_of_draft(int32_t index) { return -1 - index; }

    AMBIENT_SHARED const uint8_t *source_of(int row) const {
        const int32_t token = tokens[row] >= 0 ? tokens[row] : drafts[code_of_draft(tokens[row])];
        return table + size_t(token) * row_bytes;
    }
};

// The CPU functions. Thread `thread` of `threads` does its share; they never wait for each other.
namespace cpu {
void run(const quantise_op &op, int thread, int threads);
void run(const project_op &op, int thread, int threads);
void run(const adapt_op &op, int thread, int threads);
void run(const recur_op &op, int thread, int threads);
void run(const rotate_op &op, int thread, int threads);
void run(const attend_op &op, int thread, int threads);
void run(const mask_op &op, int thread, int threads);
void run(const pick_op &op, int thread, int threads);
void run(const nominate_op &op, int thread, int threads);
void run(const sift_op &op, int thread, int threads);
void run(const fetch_op &op, int thread, int threads);
} // namespace cpu

} // namespace ambient
