// Attention for narrow batches. A thread block streams its tiles of one key head once, for all that head's query heads
// and up to eight tokens, a warp to each token.
//
// Scores and results are computed transposed, so that the query heads fill the mma's narrow side. Tiles are dealt to
// the parts in turn and masked keys add exact zeros, so neither the batch's width nor the cache's padding changes a
// bit.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int attend_most_warps = 8;
constexpr int attend_stages = 3;
constexpr int attend_row_bytes = attention_head * 2;
constexpr int attend_tile_bytes = attention_tile * attend_row_bytes;
constexpr int attend_stage_bytes =
    2 * attend_tile_bytes + attend_most_warps * attention_tile * 2; // keys, values, masks
static_assert(attend_stages * attend_stage_bytes <= max_shared_bytes);

// Where a 16-byte piece of a row is staged. Padding the rows instead would not fit three stages.
__device__ __forceinline__ int swizzled(int row, int piece) { return row * attend_row_bytes + (piece ^ row % 8) * 16; }

// Over the eight lanes that hold the same query heads.
template <typename Combine> __device__ __forceinline__ float across_keys(float value, Combine combine) {
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) {
        value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
    }
    return value;
}

template <int Warps> __global__ void __launch_bounds__(32 * Warps, 1) attend_kernel(const attend_op op) {
    constexpr int steps = attention_head / 16, halves = attention_tile / 16;
    extern __shared__ __align__(16) uint8_t shared[];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, c = lane % 4;
    const int token_groups = ceil_div(op.tokens, Warps), group = op.heads / op.kv_heads;
    const int kv_head = blockIdx.x / token_groups, part = blockIdx.y, first_in_run = blockIdx.x % token_groups * Warps;
    const token_run run = op.run(blockIdx.z);
    const int in_run = first_in_run + warp, token = run.first + in_run;
    const bool has_token = in_run < run.count;
    const int tiles = ceil_div(ceil_div(run.earlier + run.count, attention_tile) - part, op.parts);
    const auto result = [&](int head) -> auto & {
        return op.out[(size_t(token) * op.heads + kv_head * group + head) * op.parts + part];
    };
    if (tiles == 0 || first_in_run >= run.count) {
        if (has_token && lane < group) {
            store4(&result(lane).peak, {-INFINITY, 0.0f, 0.0f, 0.0f});
        }
        return;
    }

    const auto request = [&](int index) {
        if (index < tiles) {
            const int first_key = (part + index * op.parts) * attention_tile;
            const uint32_t stage = shared_address(shared) + index % attend_stages * attend_stage_bytes;
#pragma unroll
            for (int r = 0; r < attention_tile / Warps; r++) {
                const int row = r * Warps + warp;
                const size_t at = run.stream * op.stream_stride +
                                  (size_t(first_key + row) * op.kv_heads + kv_head) * attention_head + lane * 8;
                copy_async(stage + swizzled(row, lane), op.k_cache + at);
                copy_async(stage + attend_tile_bytes + swizzled(row, lane), op.v_cache + at);
            }
            if (!op.runs && has_token && lane < attention_tile / 8) {
                copy_async(stage + 2 * attend_tile_bytes + warp * attention_tile * 2 + lane * 16,
                           op.mask + size_t(token) * op.keys + first_key + lane * 8);
            }
        }
        commit_copies();
    };

    uint32_t query[steps][2] = {};
    for (int s = 0; s < attend_stages - 1; s++) {
        request(s);
    }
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
    for (int index = 0; index < tiles; index++) {
        await_copies<attend_stages - 2>();
        __syncthreads();
        request(index + attend_stages - 1);
        if (!has_token) {
            continue;
        }
        const uint8_t *stage = shared + index % attend_stages * attend_stage_bytes;
        const __half *mask = reinterpret_cast<const __half *>(stage + 2 * attend_tile_bytes) + warp * attention_tile;
        const int last_seen = run.earlier + in_run - (part + index * op.parts) * attention_tile;
        const auto bias = [&](int key) {
            return !op.runs ? __half2float(mask[key]) : key <= last_seen ? 0.0f : -INFINITY;
        };

        float scores[halves][2][4] = {}; // two chains for each half, to hide the mma's latency
#pragma unroll
        for (int s = 0; s < steps; s++) {
#pragma unroll
            for (int h = 0; h < halves; h++) {
                uint32_t keys[4];
                load_matrices(keys, shared_address(stage) + swizzled(16 * h + lane % 16, 2 * s + lane / 16));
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
                weights[h][i] = scores[h][0][i] + scores[h][1][i] + bias(8 * k + g);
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
                load_matrices_transposed(v, shared_address(stage) + attend_tile_bytes +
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

template <int Warps> void launch_attend(const attend_op &op, const launch_target &target) {
    const dim3 grid(op.kv_heads * ceil_div(op.tokens, Warps), op.parts, op.streams);
    launch<attend_kernel<Warps>>(target, grid, 32 * Warps, attend_stages * attend_stage_bytes, op);
}

inline void run(const attend_op &op, const launch_target &target) {
    op.tokens <= 4 ? launch_attend<4>(op, target) : launch_attend<attend_most_warps>(op, target);
}

} // namespace ambient::cuda
