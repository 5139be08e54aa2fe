// Attention for prompts. A row is one query head of one token, a warp takes 16 rows, and a thread block streams its
// tiles of one key head past 128 of them. Tiles that lie wholly after its tokens are never read.
#pragma once

#include "ambient/cuda/cache-tiles.cuh"

namespace ambient::cuda {

constexpr int wide_warps = attend_op::wide_rows / 16;

constexpr int wide_keys = 16; // at a time; the scores of a whole tile would not fit the registers

template <cache_format Keys, cache_format Values> using wide_tiles = cache_tiles<Keys, Values, wide_warps, wide_warps>;

template <cache_format Keys, cache_format Values>
__global__ void __launch_bounds__(32 * wide_warps, 1) attend_wide_kernel(const attend_op op) {
    constexpr int steps = attention_head / 16, eighths = wide_keys / 8;
    extern __shared__ __align__(16) uint8_t shared[];
    const int lane = threadIdx.x % 32, c = lane % 4, group = op.heads / op.kv_heads, part = blockIdx.y;
    const int kv_head = blockIdx.x % op.kv_heads, first_row = blockIdx.x / op.kv_heads * attend_op::wide_rows;
    const token_run run = op.run(blockIdx.z);

    // A lane has two rows, eight apart. Those past the end repeat the last token, and are not stored.
    // They are worked out anew at each use, since the loop has no register to keep them in.
    const auto row_of = [&](int half) {
        const int thread = int(kept(threadIdx.x));
        return first_row + thread / 32 * 16 + 8 * half + thread % 32 / 4;
    };
    const auto token_of = [&](int row) { return min(row / group, run.count - 1); };
    const auto head_index = [&](int half) {
        return size_t(run.first + token_of(row_of(half))) * op.heads + kv_head * group + row_of(half) % group;
    };
    const tile_walk walk =
        op.wide_walk(run, part, op.runs ? token_of(first_row + attend_op::wide_rows - 1) + 1 : run.count);
    if (walk.count == 0) {
        for (int half = 0; half < 2 && c == 0 && row_of(half) < run.count * group; half++) {
            store4(&op.out[head_index(half) * op.parts + part].peak, {-INFINITY, 0.0f, 0.0f, 0.0f});
        }
        return;
    }
    const wide_tiles<Keys, Values> tiles(op, shared, run.stream, kv_head, walk);

    uint32_t query[steps][4];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float *q = op.q + head_index(half) * attention_head + 2 * c;
#pragma unroll
        for (int i = 0; i < 2 * steps; i++) {
            const float2 pair = *reinterpret_cast<const float2 *>(q + 8 * i);
            query[i / 2][i % 2 * 2 + half] = pack_f16(pair.x * op.scale, pair.y * op.scale);
        }
    }

    // Index i of four is row i / 2 of the lane's two, and key or dimension 2 * c + i % 2 of eight.
    float values[2 * steps][4] = {}, peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
    const int seen_by_all = op.runs ? run.earlier + token_of(first_row) + 1 : 0;
    uint32_t stage = 0;
#pragma unroll 1
    for (unsigned done = 0; done < walk.count * attention_tile; done += wide_keys) {
        const int index = done / attention_tile, in_tile = done % attention_tile;
        stage = in_tile == 0 ? tiles.stage(index) : stage + wide_keys * wide_row_bytes;
        float scores[eighths][4] = {};
#pragma unroll
        for (int s = 0; s < steps; s += 2) {
            const uint32_t row = (stage + swizzled(lane % 8, 2 * s % 8 + lane / 8)) + s / 4 * 128;
#pragma unroll
            for (int n = 0; n < eighths; n++) {
                uint32_t keys[4];
                load_matrices(keys, row + 8 * n * wide_row_bytes);
                mma_f16(scores[n], query[s], {keys[0], keys[1]});
                mma_f16(scores[n], query[s + 1], {keys[2], keys[3]});
            }
        }
        if (const int first_key = walk.first_key(index) + in_tile; first_key + wide_keys > seen_by_all) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const int in_run = token_of(row_of(half)), key = first_key + 2 * (kept(threadIdx.x) % 4);
                if (op.runs) {
#pragma unroll
                    for (int k = 0; k < 2 * eighths; k++) {
                        float &score = scores[k / 2][2 * half + k % 2];
                        score = k / 2 * 8 + k % 2 <= run.earlier + in_run - key ? score : -INFINITY;
                    }
                    continue;
                }
                const auto *mask =
                    reinterpret_cast<const __half2 *>(op.mask + size_t(run.first + in_run) * op.keys + key);
#pragma unroll
                for (int n = 0; n < eighths; n++) {
                    const float2 bias = __half22float2(mask[4 * n]);
                    scores[n][2 * half] += bias.x, scores[n][2 * half + 1] += bias.y;
                }
            }
        }

        float shrink[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float highest = peak[half];
#pragma unroll
            for (int k = 0; k < 2 * eighths; k++) {
                highest = fmaxf(highest, scores[k / 2][2 * half + k % 2]);
            }
            highest = lane_max<4>(highest);
            const float origin = highest == -INFINITY ? 0.0f : highest;
            shrink[half] = highest == peak[half] ? 1.0f : __expf(peak[half] - origin);
            peak[half] = highest;
            total[half] *= shrink[half];
#pragma unroll
            for (int k = 0; k < 2 * eighths; k++) {
                float &weight = scores[k / 2][2 * half + k % 2];
                total[half] += weight = __expf(weight - origin);
            }
        }
        if (__any_sync(whole_warp, shrink[0] != 1.0f || shrink[1] != 1.0f)) {
#pragma unroll
            for (int i = 0; i < 8 * steps; i++) {
                values[i / 4][i % 4] *= shrink[i % 4 / 2];
            }
        }
#pragma unroll
        for (int n = 0; n < eighths; n += 2) {
            const uint32_t weights[4] = {pack_f16(scores[n][0], scores[n][1]), pack_f16(scores[n][2], scores[n][3]),
                                         pack_f16(scores[n + 1][0], scores[n + 1][1]),
                                         pack_f16(scores[n + 1][2], scores[n + 1][3])};
#pragma unroll
            for (int s = 0; s < steps; s++) {
                uint32_t v[4];
                load_matrices_transposed(v, (stage + swizzled(lane % 16, 2 * s % 8 + lane / 16)) + s / 4 * 128 +
                                                wide_tile_bytes + 8 * n * wide_row_bytes);
                mma_f16(values[2 * s], weights, {v[0], v[1]});
                mma_f16(values[2 * s + 1], weights, {v[2], v[3]});
            }
        }
    }

#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float sum = lane_sum<4>(total[half]);
        if (row_of(half) < run.count * group) {
            attention_part &out = op.out[head_index(half) * op.parts + part];
#pragma unroll
            for (int i = 0; i < 2 * steps; i++) {
                *reinterpret_cast<float2 *>(out.values + 8 * i + 2 * c) = {values[i][2 * half],
                                                                           values[i][2 * half + 1]};
            }
            if (c == 0) {
                store4(&out.peak, {peak[half], sum, 0.0f, 0.0f});
            }
        }
    }
}

} // namespace ambient::cuda
