// Attention for narrow batches. A thread block streams its tiles of one key head once, for all that head's query heads
// and up to eight tokens, a warp to each token.
//
// Scores and results are computed transposed, so that the query heads fill the mma's narrow side. Tiles are dealt to
// the parts in turn and masked keys add exact zeros, so neither the batch's width nor the cache's padding changes a
// bit.
#pragma once

#include "ambient/cuda/attend-wide.cuh"

namespace ambient::cuda {

constexpr int attend_most_warps = 8;

// Beside four tokens, four more warps widen a quantised cache.
constexpr int attend_warps(cache_format keys, int tokens) {
    return keys == cache_format::f16 ? tokens : attend_most_warps;
}

// What is added to the score of a key for a run's token.
__device__ __forceinline__ float key_bias(const attend_op &op, const token_run &run, int in_run, int key) {
    if (op.runs) {
        return key <= run.earlier + in_run ? 0.0f : -INFINITY;
    }
    return __half2float(__ushort_as_half(op.mask[size_t(run.first + in_run) * op.keys + key]));
}

// Over the eight lanes that hold the same query heads.
template <typename Combine> __device__ __forceinline__ float across_keys(float value, Combine combine) {
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) {
        value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
    }
    return value;
}

template <cache_format Keys, cache_format Values, int Tokens, int Warps = attend_warps(Keys, Tokens)>
__global__ void __launch_bounds__(32 * Warps, 1) attend_kernel(const attend_op op) {
    constexpr int steps = attention_head / 16, halves = attention_tile / 16;
    extern __shared__ __align__(16) uint8_t shared[];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, c = lane % 4;
    const int token_groups = ceil_div(op.tokens, Tokens), group = op.heads / op.kv_heads;
    const int kv_head = blockIdx.x / token_groups, part = blockIdx.y, first_in_run = blockIdx.x % token_groups * Tokens;
    const token_run run = op.run(blockIdx.z);
    const int in_run = first_in_run + warp, token = run.first + in_run;
    const bool has_token = warp < Tokens && in_run < run.count;
    const tile_walk walk = op.narrow_walk(run, part);
    const auto result = [&](int head) -> auto & {
        return op.out[(size_t(token) * op.heads + kv_head * group + head) * op.parts + part];
    };
    if (walk.count == 0 || first_in_run >= run.count) {
        if (has_token && lane < group) {
            store4(&result(lane).peak, {-INFINITY, 0.0f, 0.0f, 0.0f});
        }
        return;
    }

    const cache_tiles<Keys, Values, Warps, Tokens> tiles(op, shared, run.stream, kv_head, walk);
    uint32_t query[steps][2] = {};
    if (has_token && g < group) {
        const float *q = op.q + (size_t(token) * op.heads + kv_head * group + g) * attention_head + 2 * c;
#pragma unroll
        for (int i = 0; i < 2 * steps; i++) {
            const float2 pair = *reinterpret_cast<const float2 *>(q + 8 * i);
            query[i / 2][i % 2] = pack_f16(pair.x * op.scale, pair.y * op.scale);
        }
    }

    // Index i of four is head 2 * c + i % 2, and key or dimension g + 8 * (i / 2) of sixteen.
    float values[steps][4] = {}, peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
    for (int index = 0; index < walk.count; index++) {
        const uint32_t stage = tiles.stage(index);
        if (!has_token) {
            continue;
        }
        float biases[2 * halves];
#pragma unroll
        for (int k = 0; k < 2 * halves; k++) {
            biases[k] = key_bias(op, run, in_run, walk.first_key(index) + 8 * k + g);
        }
        float scores[halves][2][4] = {}; // two chains for each half, to hide the mma's latency
#pragma unroll
        for (int s = 0; s < steps; s++) {
#pragma unroll
            for (int h = 0; h < halves; h++) {
                uint32_t keys[4];
                load_matrices(keys, stage + swizzled(16 * h + lane % 16, 2 * s + lane / 16));
                mma_f16(scores[h][s % 2], keys, query[s]);
            }
        }
        float weights[halves][4], shrink[2];
#pragma unroll
        for (int j = 0; j < 2; j++) {
            float highest = peak[j];
#pragma unroll
            for (int k = 0; k < 2 * halves; k++) {
                const int h = k / 2, i = k % 2 * 2 + j;
                weights[h][i] = scores[h][0][i] + scores[h][1][i] + biases[k];
                highest = fmaxf(highest, weights[h][i]);
            }
            highest = across_keys(highest, [](float a, float b) { return fmaxf(a, b); });
            const float origin = highest == -INFINITY ? 0.0f : highest;
            shrink[j] = highest == peak[j] ? 1.0f : __expf(peak[j] - origin);
            peak[j] = highest;
            total[j] *= shrink[j];
#pragma unroll
            for (int k = 0; k < 2 * halves; k++) {
                float &weight = weights[k / 2][k % 2 * 2 + j];
                weight = __expf(weight - origin);
                total[j] += weight;
            }
        }
#pragma unroll
        for (int i = 0; i < 4 * steps; i++) {
            values[i / 4][i % 4] *= shrink[i % 2];
        }
#pragma unroll
        for (int h = 0; h < halves; h++) {
            const uint32_t transposed[2] = {transpose_matrix(pack_f16(weights[h][0], weights[h][1])),
                                            transpose_matrix(pack_f16(weights[h][2], weights[h][3]))};
#pragma unroll
            for (int s = 0; s < steps; s++) {
                uint32_t v[4];
                load_matrices_transposed(v, stage + wide_tile_bytes +
                                                swizzled(16 * h + lane / 16 * 8 + lane % 8, 2 * s + lane / 8 % 2));
                mma_f16(values[s], v, transposed);
            }
        }
    }

#pragma unroll
    for (int j = 0; j < 2; j++) {
        const float sum = across_keys(total[j], [](float a, float b) { return a + b; });
        if (has_token && 2 * c + j < group) {
            attention_part &out = result(2 * c + j);
#pragma unroll
            for (int i = 0; i < 2 * steps; i++) {
                out.values[8 * i + g] = values[i / 2][i % 2 * 2 + j];
            }
            if (g == 0) {
                store4(&out.peak, {peak[j], sum, 0.0f, 0.0f});
            }
        }
    }
}

template <cache_format Keys, cache_format Values, int Tokens>
void launch_narrow(const attend_op &op, const launch_target &target) {
    constexpr int warps = attend_warps(Keys, Tokens);
    const dim3 grid(op.kv_heads * ceil_div(op.tokens, Tokens), op.parts, op.streams);
    launch<attend_kernel<Keys, Values, Tokens>>(target, grid, 32 * warps,
                                                cache_tiles<Keys, Values, warps, Tokens>::shared_bytes, op);
}

template <cache_format Keys, cache_format Values> void launch_attend(const attend_op &op, const launch_target &target) {
    if (op.tokens > narrow_columns) {
        const int row_tiles = ceil_div(op.tokens * op.heads / op.kv_heads, attend_op::wide_rows);
        launch<attend_wide_kernel<Keys, Values>>(target, dim3(op.kv_heads * row_tiles, op.parts, op.streams),
                                                 32 * wide_warps, wide_tiles<Keys, Values>::shared_bytes, op);
    } else if (op.tokens > 4) {
        launch_narrow<Keys, Values, attend_most_warps>(op, target);
    } else {
        launch_narrow<Keys, Values, 4>(op, target);
    }
}

inline void run(const attend_op &op, const launch_target &target) {
    constexpr cache_format f16 = cache_format::f16, q8_0 = cache_format::q8_0, q4_0 = cache_format::q4_0;
    op.formats.keys == f16      ? launch_attend<f16, f16>(op, target)
    : op.formats.keys == q4_0   ? launch_attend<q4_0, q4_0>(op, target)
    : op.formats.values == q4_0 ? launch_attend<q8_0, q4_0>(op, target)
                                : launch_attend<q8_0, q8_0>(op, target);
}

} // namespace ambient::cuda
