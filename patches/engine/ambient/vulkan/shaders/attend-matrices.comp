#version 460
// Attention's products on cooperative matrices of F16. Each subgroup sums as many of the head's values as it has lanes.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"
#include "attend.glsl"

layout(constant_id = 6) const uint m = 16; // the device's matrices
layout(constant_id = 7) const uint n = 16;
layout(constant_id = 8) const uint k = 16;

#define left_matrix coopmat<float16_t, gl_ScopeSubgroup, m, k, gl_MatrixUseA>
#define right_matrix coopmat<float16_t, gl_ScopeSubgroup, k, n, gl_MatrixUseB>
#define sum_matrix coopmat<float, gl_ScopeSubgroup, m, n, gl_MatrixUseAccumulator>

const int by_rows = gl_CooperativeMatrixLayoutRowMajor, by_columns = gl_CooperativeMatrixLayoutColumnMajor;
const uint down = tile_rows / m, across = lanes / n, key_groups = tile_keys / n;
sum_matrix sums[down * across];

void clear_sums() {
    [[unroll]] for (uint i = 0; i < down * across; i++) { sums[i] = sum_matrix(0); }
}

void score_keys() {
    for (uint task = gl_SubgroupID; task < 2 * key_groups * down; task += threads / lanes) {
        const uint which_half = task % 2, key = task / 2 % key_groups * n, row = task / 2 / key_groups * m;
        sum_matrix sum = sum_matrix(0);
        [[unroll]] for (uint step = 0; step < head_units / 2; step += k / 8) {
            const uint unit = which_half * head_units / 2 + step;
            left_matrix some_queries;
            right_matrix some_keys;
            coopMatLoad(some_queries, queries, row * head_stride + unit, head_stride, by_rows);
            coopMatLoad(some_keys, cells, key * head_stride + unit, head_stride, by_columns);
            sum = coopMatMulAdd(some_queries, some_keys, sum);
        }
        coopMatStore(sum, scores, (which_half * tile_rows + row) * score_stride + key / 4, score_stride, by_rows);
    }
}

void add_values() {
    [[unroll]] for (uint i = 0; i < down; i++) {
        sum_matrix factors;
        coopMatLoad(factors, rescaling, i * m, 0, by_columns);
        [[unroll]] for (uint j = 0; j < across; j++) { sums[i * across + j] *= factors; }
    }
    [[unroll]] for (uint key = 0; key < tile_keys; key += k) {
        right_matrix some_values[across];
        [[unroll]] for (uint j = 0; j < across; j++) {
            coopMatLoad(some_values[j], cells, key * head_stride + (gl_SubgroupID * lanes + j * n) / 8, head_stride,
                        by_rows);
        }
        [[unroll]] for (uint i = 0; i < down; i++) {
            left_matrix some_weights;
            coopMatLoad(some_weights, weights, i * m * weight_stride + key / 8, weight_stride, by_rows);
            [[unroll]] for (uint j = 0; j < across; j++) {
                sums[i * across + j] = coopMatMulAdd(some_weights, some_values[j], sums[i * across + j]);
            }
        }
    }
}

void write_sums() {
    const uint fours = attention_head / 4, stride = 2 * head_stride;
    [[unroll]] for (uint i = 0; i < down; i++) {
        [[unroll]] for (uint j = 0; j < across; j++) {
            coopMatStore(sums[i * across + j], cells, (gl_SubgroupID * lanes + j * n) / 4, stride, by_rows);
        }
        barrier();
        for (uint row = thread / fours; row < m && i * m + row < valid_rows; row += threads / fours) {
            result_of(i * m + row).at[thread % fours] = uintBitsToFloat(cells[row * stride + thread % fours]);
        }
        barrier();
    }
}
