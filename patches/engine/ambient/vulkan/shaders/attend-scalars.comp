#version 460
// Attention's products for a device without cooperative matrices. A thread has one key, or eight of the head's values,
// for every eighth row.
#include "common.glsl"
#include "attend.glsl"

const uint rows_each = tile_rows / 8;
vec4 sums[2 * rows_each];

#define own_row(i) (thread / 32 + 8 * (i))

void clear_sums() {
    [[unroll]] for (uint i = 0; i < 2 * rows_each; i++) { sums[i] = vec4(0); }
}

void score_keys() {
    const uint key = thread % 32;
    for (uint row = own_row(0); row < valid_rows; row += 8) {
        precise vec4 low = vec4(0), high = vec4(0);
        for (uint unit = 0; unit < head_units; unit++) {
            const uvec4 of_query = queries[row * head_stride + unit], of_key = cells[key * head_stride + unit];
            low = fma(from_halves(of_query.xy), from_halves(of_key.xy), low);
            high = fma(from_halves(of_query.zw), from_halves(of_key.zw), high);
        }
        scores[row * score_stride + key / 4][key % 4] = sum_of(low);
        scores[(tile_rows + row) * score_stride + key / 4][key % 4] = sum_of(high);
    }
}

void add_values() {
    [[unroll]] for (uint i = 0; i < rows_each; i++) {
        if (own_row(i) < valid_rows) {
            precise vec4 low = sums[2 * i] * rescaling[own_row(i)], high = sums[2 * i + 1] * rescaling[own_row(i)];
            for (uint first = 0; first < tile_keys; first += 8) {
                const uvec4 halves = weights[own_row(i) * weight_stride + first / 8];
                [[unroll]] for (uint key = 0; key < 8; key++) {
                    const vec4 weight = vec4(unpackHalf2x16(halves[key / 2])[key % 2]);
                    const uvec4 values = cells[(first + key) * head_stride + thread % 32];
                    low = fma(from_halves(values.xy), weight, low);
                    high = fma(from_halves(values.zw), weight, high);
                }
            }
            sums[2 * i] = low, sums[2 * i + 1] = high;
        }
    }
}

void write_sums() {
    [[unroll]] for (uint i = 0; i < 2 * rows_each; i++) {
        if (own_row(i / 2) < valid_rows) {
            result_of(own_row(i / 2)).at[thread % 32 * 2 + i % 2] = sums[i];
        }
    }
}
