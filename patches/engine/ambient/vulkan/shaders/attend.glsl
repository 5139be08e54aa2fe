// attend_op, less its two products. A workgroup takes one part of one key head for a tile of rows, where a row is one
// query head of one token. No row's sums involve another row, so a token has the same bits in any narrow run.
layout(constant_id = 3) const uint key_format = 0;
layout(constant_id = 4) const uint value_format = 0;
layout(constant_id = 5) const uint tile_rows = 16;

layout(push_constant) uniform arguments {
    uint64_t q, k_cache, v_cache, mask, runs, results;
    uint heads, kv_heads, tokens, keys, parts, stream_cells;
    int window;
    float scale;
};

const uint tile_keys = 32, least_wide_keys = 256;

// A unit is eight halves. The odd strides avoid bank conflicts.
const uint head_units = attention_head / 8, head_stride = head_units + 1;
const uint score_stride = tile_keys / 4 + 1, weight_stride = tile_keys / 8 + 1;
shared uvec4 queries[tile_rows * head_stride];
shared uvec4 cells[tile_keys * head_stride];      // the keys, then the values, and at last the results
shared vec4 scores[2 * tile_rows * score_stride]; // over each half of the head
shared uvec4 weights[tile_rows * weight_stride];
shared float rescaling[tile_rows]; // of the sums so far

uint part = gl_WorkGroupID.y % parts, kv_head = gl_WorkGroupID.y / parts, group = heads / kv_heads;
uint first_row = gl_WorkGroupID.x * tile_rows, valid_rows;
int run_first, run_count, run_stream, run_earlier;

uint token_of(uint row) { return (first_row + min(row, valid_rows - 1)) / group; }

uint head_of(uint row) {
    return (run_first + token_of(row)) * heads + kv_head * group + (first_row + min(row, valid_rows - 1)) % group;
}

floats4_out result_of(uint row) { return floats4_out(results + uint64_t(head_of(row) * parts + part) * part_bytes); }

// What the shader that includes this supplies.
void clear_sums();
void score_keys();
void add_values();
void write_sums();

// A thread's eighth of one cell, as it lies in the cache.
struct packed_eighth {
    uint words[16];
};

packed_eighth load_cells(const uint format, uint64_t cache, uint first_key) {
    const uint64_t cell = uint64_t(run_stream) * stream_cells + first_key + thread / 8;
    const uint64_t head = cache + (cell * kv_heads + kv_head) * head_bytes(format);
    const uint block_bytes = head_bytes(format) / 8;
    packed_eighth loaded;
    if (format == f16) {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            const uvec4 unit = words4_in(head).at[8 * i + thread % 8];
            loaded.words[4 * i] = unit.x, loaded.words[4 * i + 1] = unit.y;
            loaded.words[4 * i + 2] = unit.z, loaded.words[4 * i + 3] = unit.w;
        }
    } else {
        [[unroll]] for (uint i = 0; i < block_bytes / 4 + 1; i++) {
            loaded.words[i] = words_in(head).at[thread % 8 * block_bytes / 4 + i];
        }
    }
    return loaded;
}

vec4 four_values(const uint format, packed_eighth held, const uint four) {
    // Every other block starts in the middle of a word.
    const bool is_odd = thread % 2 == 1;
    const uint index = format == q8_0 ? four : four % 4;
    const uint word = is_odd ? held.words[index + 1] : straddling(held.words[index], held.words[index + 1]);
    const vec4 levels = format == q8_0 ? vec4(ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24)
                                       : vec4(uvec4(word >> four / 4 * 4) >> uvec4(0, 8, 16, 24) & 15) - 8;
    return levels * unpackHalf2x16(held.words[0] >> (is_odd ? 16 : 0)).x;
}

void stage_cells(const uint format, packed_eighth held) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (format == f16) {
            cells[thread / 8 * head_stride + 8 * i + thread % 8] =
                uvec4(held.words[4 * i], held.words[4 * i + 1], held.words[4 * i + 2], held.words[4 * i + 3]);
        } else {
            cells[thread / 8 * head_stride + 4 * (thread % 8) + i] =
                uvec4(to_halves(four_values(format, held, 2 * i)), to_halves(four_values(format, held, 2 * i + 1)));
        }
    }
}

void stage_queries() {
    [[unroll]] for (uint first = 0; first < tile_rows * head_units; first += threads) {
        const uint row = (first + thread) / head_units, unit = thread % head_units;
        floats4_in query = floats4_in(q + uint64_t(head_of(row)) * (4 * attention_head));
        queries[row * head_stride + unit] =
            uvec4(to_halves(query.at[2 * unit] * scale), to_halves(query.at[2 * unit + 1] * scale));
    }
}

// Eight threads have a row, and each four of its keys.
void weigh(uint first_key, uint token, inout float peak, inout float total) {
    const uint row = thread / 8, member = thread % 8, key = first_key + 4 * member;
    vec4 own = scores[row * score_stride + member] + scores[(tile_rows + row) * score_stride + member];
    if (runs == 0) {
        own += from_halves(words2_in(mask + 2 * uint64_t(run_first + token) * keys).at[key / 4]);
    } else {
        own = mix(own, vec4(minus_infinity), greaterThan(key + uvec4(0, 1, 2, 3), uvec4(run_earlier + token)));
    }
    float highest = max(peak, peak_of(own));
    [[unroll]] for (uint distance = 1; distance < 8; distance *= 2) {
        highest = max(highest, subgroupShuffleXor(highest, distance));
    }
    const float factor = highest == peak ? 1 : exp(peak - highest);
    const uvec2 halves = highest == minus_infinity ? uvec2(0) : to_halves(exp(own - highest));
    precise const float sum = fma(total, factor, sum_of(from_halves(halves)));
    peak = highest, total = sum;
    const uvec2 next_halves = subgroupShuffleXor(halves, 1);
    if (member % 2 == 0) {
        weights[row * weight_stride + member / 2] = uvec4(halves, next_halves);
    }
    if (member == 0) {
        rescaling[row] = factor;
    }
}

// See tile_walk.
int walk_stride, walk_skipped, walk_count;

uint first_key_of(int index) { return (part + (index + (index > 0 ? walk_skipped : 0)) * walk_stride) * tile_keys; }

void plan_walk() {
    const bool is_wide = tokens > narrow_columns;
    const int seen = run_earlier + (is_wide && runs != 0 ? int(token_of(tile_rows)) + 1 : run_count);
    walk_stride = int(is_wide ? min(parts, (run_earlier + run_count + least_wide_keys - 1) / least_wide_keys) : parts);
    walk_skipped = !is_wide && window > 0 ? max(max(run_earlier - window, 0) / int(parts * tile_keys) - 1, 0) : 0;
    const int tiles = int((seen + tile_keys - 1) / tile_keys);
    walk_count = part < walk_stride ? (tiles - int(part) + walk_stride - 1) / walk_stride - walk_skipped : 0;
}

void main() {
    const int stream = int(gl_WorkGroupID.z);
    const ivec4 run = runs != 0 ? ivec4(words4_in(runs).at[stream]) - ivec4(ints_in(runs).at[0], 0, 0, 0)
                                : ivec4(stream * tokens, tokens, stream, keys - tokens);
    run_first = run.x, run_count = run.y, run_stream = run.z, run_earlier = run.w;
    if (first_row >= run_count * group) {
        return;
    }
    valid_rows = min(run_count * group - first_row, tile_rows);
    plan_walk();

    const uint own_token = token_of(thread / 8);
    float peak = minus_infinity, total = 0;
    if (walk_count > 0) {
        packed_eighth held_keys = load_cells(key_format, k_cache, first_key_of(0));
        packed_eighth held_values = load_cells(value_format, v_cache, first_key_of(0));
        stage_queries();
        clear_sums();
        [[dont_unroll]] for (int index = 0; index < walk_count; index++) {
            const uint next_key = first_key_of(min(index + 1, walk_count - 1));
            stage_cells(key_format, held_keys);
            held_keys = load_cells(key_format, k_cache, next_key);
            barrier();
            score_keys();
            barrier();
            stage_cells(value_format, held_values);
            held_values = load_cells(value_format, v_cache, next_key);
            if (thread / 8 < tile_rows) {
                weigh(first_key_of(index), own_token, peak, total);
            }
            barrier();
            add_values();
            barrier();
        }
        write_sums();
    }
    [[unroll]] for (uint distance = 1; distance < 8; distance *= 2) { total += subgroupShuffleXor(total, distance); }
    if (thread % 8 == 0 && thread / 8 < valid_rows) {
        result_of(thread / 8).at[attention_head / 4] = vec4(peak, total, 0, 0);
    }
}
