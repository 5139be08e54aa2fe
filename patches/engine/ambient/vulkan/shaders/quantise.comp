#version 460
// quantise_op. The workgroups past a column's width multiply its side matrices, four rows each.
#include "common.glsl"
#include "hadamard.glsl"

layout(constant_id = 4) const uint kind = 0;
layout(constant_id = 5) const uint format = 0;
layout(constant_id = 6) const uint width = 1024;
layout(constant_id = 7) const uint side_bytes = 0; // of a weight: 2 for BF16, 4 for F32, and 0 without side matrices
const uint rms_norm = 1, swiglu = 2, gated_norm = 3, attention_gate = 4, attention_join = 5;

layout(push_constant) uniform arguments {
    uint64_t x, gate, weight, signs, records, first_side, second_side, side_out;
    uint columns, key_heads, parts, is_spread, side_rows;
    float epsilon;
};

#define column gl_WorkGroupID.y

vec4 of_column(uint64_t matrix, uint i) { return floats4_in(matrix).at[(column * width + i) / 4]; }

float norm_factor() {
    vec4 squares = vec4(0);
    [[unroll]] for (uint first = 0; first < width; first += chunk_weights) {
        const vec4 v = of_column(x, first + 4 * thread);
        squares += v * v;
    }
    return inversesqrt(team_sum(sum_of(squares), threads) / width + epsilon);
}

uvec4 load_side(uint index, uint i) {
    const uint64_t matrix = index < side_rows ? first_side : second_side;
    const uint at = ((index < side_rows ? index : index - side_rows) * width + i) / 4;
    return side_bytes == 2 ? words2_in(matrix).at[at].xxyy : words4_in(matrix).at[at];
}

void multiply_side(uint first_row) {
    // All weights are asked for before any is used, since they come from the card's far memory.
    uvec4 loaded[4 * width / chunk_weights];
    [[unroll]] for (uint i = 0; i < 4 * width / chunk_weights; i++) {
        loaded[i] = load_side(min(first_row + i % 4, 2 * side_rows - 1), i / 4 * chunk_weights + 4 * thread);
    }
    const float factor = norm_factor();
    vec4 sums = vec4(0);
    [[unroll]] for (uint i = 0; i < 4 * width / chunk_weights; i++) {
        const uint place = i / 4 * chunk_weights + 4 * thread;
        const uvec4 bits = side_bytes == 2 ? loaded[i] << uvec4(16, 0, 16, 0) & 0xffff0000u : loaded[i];
        sums[i % 4] += dot(of_column(x, place) * floats4_in(weight).at[place / 4], uintBitsToFloat(bits));
    }
    sums = team_sum(sums, threads) * factor;
    const uint index = first_row + thread;
    if (thread < 4 && index < 2 * side_rows) {
        floats_out(side_out).at[(index / side_rows * columns + column) * side_rows + index % side_rows] = sums[thread];
    }
}

const uint most_parts = 32, head_threads = attention_head / 4;
shared float shares[threads];

// The threads of a head first weigh its parts, one each. A part without weight adds an exact zero.
vec4 joined(uint i) {
    const uint64_t first = x + uint64_t((column * width + i) / attention_head * parts) * part_bytes;
    const uint own = thread % most_parts;
    const vec2 peak_and_total = floats4_in(first + min(own, parts - 1) * part_bytes).at[head_threads].xy;
    const bool counts = own < parts && peak_and_total.y > 0;
    const float peak = team_peak(counts ? peak_and_total.x : minus_infinity, most_parts);
    const float share = counts ? exp(peak_and_total.x - peak) : 0;
    const float total = team_sum(share * peak_and_total.y, most_parts);
    barrier();
    shares[thread] = counts ? share / total : 0;
    barrier();
    precise vec4 values = vec4(0);
    for (uint batch = 0; batch < parts; batch += 8) {
        vec4 loaded[8];
        [[unroll]] for (uint each = 0; each < 8; each++) {
            loaded[each] = floats4_in(first + min(batch + each, parts - 1) * part_bytes).at[thread % head_threads];
        }
        [[unroll]] for (uint each = 0; each < 8; each++) {
            const float its_share = shares[thread - own + batch + each];
            values = fma(its_share > 0 ? loaded[each] : vec4(0), vec4(its_share), values);
        }
    }
    return values;
}

uint source_of(uint i) {
    if (key_heads == 0) {
        return i;
    }
    const uint head = i / delta_head, repeat = width / delta_head / key_heads;
    return (head / repeat + head % repeat * key_heads) * delta_head + i % delta_head;
}

// All of the prologue but the factor of an RMS norm.
vec4 prologue(uint i) {
    const bool is_swish = kind == swiglu || kind == gated_norm;
    vec4 factor = kind == rms_norm     ? floats4_in(weight).at[i / 4]
                  : kind == gated_norm ? floats4_in(weight).at[i % delta_head / 4]
                                       : vec4(1);
    if (is_swish) {
        const vec4 gates = of_column(gate, i);
        factor *= gates * sigmoid(gates);
    } else if (kind >= attention_gate) {
        factor = sigmoid(of_column(gate, column * width + i + (i / attention_head + 1) * attention_head));
    }
    vec4 v = kind == attention_join ? joined(i) : of_column(x, i);
    if (kind == attention_join && is_spread != 0) {
        v = spread(v, 64);
    }
    if (kind == gated_norm) {
        v *= inversesqrt(team_sum(dot(v, v), delta_head / 4) / delta_head + epsilon);
    }
    return v * factor;
}

uint slot_of(uint e) {
    return format == pq2_0  ? e / 16 * 16 + e % 4 * 4 + e % 16 / 4
           : format == q2_0 ? e % 64 / 16 * 32 + e / 64 * 16 + e % 4 * 4 + e % 16 / 4
           : e < 80         ? e % 16 / 4 * 32 + e / 16 * 4 + e % 4
           : e < 120        ? e % 8 / 2 * 32 + 20 + (e - 80) / 8 * 2 + e % 2
                            : (e - 120) / 2 * 32 + 30 + e % 2;
}

void store(vec4 v, uint i) {
    const uint team = block_weights / 4;
    const float peak = team_peak(peak_of(abs(v)), team);
    const vec4 quants = peak > 0 ? roundEven(v * (127 / peak)) : vec4(0);
    const uint64_t record = records + (i / block_weights * columns + column) * record_bytes;
    [[unroll]] for (uint e = 0; e < 4; e++) {
        bytes_out(record).at[slot_of(i % block_weights + e)] = int8_t(int(quants[e]));
    }
    const int sum = int(team_sum(sum_of(quants), team));
    if (thread % team == 0) {
        precise const float scale = peak / 127;
        precise const vec2 lifted =
            vec2(scale * uintBitsToFloat(227u << 23),
                 -float(65536 + (format == q2_0 ? 0 : sum)) * (scale * uintBitsToFloat(78u << 23)));
        words4_out(record).at[block_weights / 16] = uvec4(floatBitsToUint(vec3(lifted, scale)), sum);
    }
}

void main() {
    const uint spans = width / (chunks * chunk_weights);
    if (side_bytes > 0 && gl_WorkGroupID.x >= spans) {
        multiply_side(4 * (gl_WorkGroupID.x - spans));
        return;
    }
    vec4 values[4];
    [[unroll]] for (uint chunk = 0; chunk < chunks; chunk++) {
        const uint i = place_of(chunk);
        const vec4 flips = signs != 0 ? floats4_in(signs).at[i / 4] : vec4(1);
        values[chunk] = prologue(source_of(i)) * flips;
    }
    const float factor = kind == rms_norm ? norm_factor() : 1;
    rotate(values);
    [[unroll]] for (uint chunk = 0; chunk < chunks; chunk++) { store(values[chunk] * factor, place_of(chunk)); }
}
