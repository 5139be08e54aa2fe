// Attention for prompts. A row is one query head of one token, a warp takes 16 rows, and a thread block streams its
// tiles of one key head past 128 of them. Tiles that lie wholly after its tokens are never read.
//
// A GeForce card multiplies twice as fast into F16 sums as into F32 ones. So the values are summed in F16 over a
// stretch of keys, and the stretches in F32. The scores are summed in F32.
#pragma once

#include "ambient/cuda/cache-tiles.cuh"

namespace ambient::cuda {

constexpr int stretch_tiles = 32;

// Weights are at most a sixteenth, so that a stretch's sum cannot overflow with values under 1,024.
constexpr float weight_headroom = 2.7725887f;

template <cache_format Keys, cache_format Values>
__global__ void __launch_bounds__(32 * wide_warps, 1) attend_wide_kernel(const attend_op op) {
    constexpr int steps = attention_head / 16, eighths = attention_tile / 8;
    extern __shared__ __align__(16) uint8_t shared[];
    const int lane = threadIdx.x % 32, c = lane % 4, group = op.heads / op.kv_heads, part = blockIdx.y;
    const int kv_head = blockIdx.x % op.kv_heads, first_row = blockIdx.x / op.kv_heads * attend_op::wide_rows;
    const token_run run = op.run(blockIdx.z);

    // A lane has two rows, eight apart. Those past the end repeat the last token, and are not stored.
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
    const cache_tiles<Keys, Values> tiles(op, shared, run.stream, kv_head, walk);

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
    uint32_t values[2 * steps][2]; // a pair of dimensions for each row
    float peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
    float carried[2] = {}; // what the earlier stretches' sums are still to be multiplied by
    const auto end_stretch = [&](bool is_first) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            auto *out = reinterpret_cast<float2 *>(op.out[head_index(half) * op.parts + part].values + 2 * c);
            if (row_of(half) < run.count * group) {
                float2 earlier[2 * steps];
#pragma unroll
                for (int i = 0; i < 2 * steps; i++) {
                    earlier[i] = is_first ? float2{} : out[4 * i];
                }
#pragma unroll
                for (int i = 0; i < 2 * steps; i++) {
                    const float2 sum = __half22float2(halves_of(values[i][half]));
                    out[4 * i] = {fmaf(earlier[i].x, carried[half], sum.x), fmaf(earlier[i].y, carried[half], sum.y)};
                }
            }
            carried[half] = 1;
        }
    };
    const int seen_by_all = op.runs ? run.earlier + token_of(first_row) + 1 : 0;
    const auto add_tile = [&](int index) {
        const auto stage = tiles.stage(index);
        float scores[eighths][4] = {};
#pragma unroll
        for (int s = 0; s < steps; s += 2) {
            const uint32_t row = (stage.keys + swizzled(lane % 8, 2 * s % 8 + lane / 8)) + s / 4 * 128;
#pragma unroll
            for (int n = 0; n < eighths; n++) {
                uint32_t keys[4];
                load_matrices(keys, row + 8 * n * wide_row_bytes);
                mma_f16(scores[n], query[s], {keys[0], keys[1]});
                mma_f16(scores[n], query[s + 1], {keys[2], keys[3]});
            }
        }
        if (const int first_key = walk.first_key(index); first_key + attention_tile > seen_by_all) {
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
            float highest = -INFINITY;
#pragma unroll
            for (int k = 0; k < 2 * eighths; k++) {
                highest = fmaxf(highest, scores[k / 2][2 * half + k % 2]);
            }
            highest = fmaxf(lane_max<4>(highest) + weight_headroom, peak[half]);
            const float origin = highest == -INFINITY ? 0.0f : highest;
            // Everything shrinks by the same rounded factor.
            shrink[half] = highest == peak[half] ? 1.0f : __half2float(__float2half_rn(__expf(peak[half] - origin)));
            carried[half] *= shrink[half];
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
            for (int i = 0; i < 4 * steps; i++) {
                uint32_t &sums = values[i / 2][i % 2];
                sums = bits_of(__hmul2(halves_of(sums), __float2half2_rn(shrink[i % 2])));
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
                load_matrices_transposed(v, (stage.values + swizzled(lane % 16, 2 * s % 8 + lane / 16)) + s / 4 * 128 +
                                                8 * n * wide_row_bytes);
                mma_f16(values[2 * s], weights, {v[0], v[1]});
                mma_f16(values[2 * s + 1], weights, {v[2], v[3]});
            }
        }
    };
#pragma unroll 1
    for (int first = 0; first < walk.count; first += stretch_tiles) {
#pragma unroll
        for (int i = 0; i < 4 * steps; i++) {
            values[i / 2][i % 2] = 0;
        }
#pragma unroll 1
        for (int index = first; index < min(first + stretch_tiles, walk.count); index++) {
            add_tile(index);
        }
        end_stretch(first == 0);
    }

#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float sum = lane_sum<4>(total[half]);
        if (c == 0 && row_of(half) < run.count * group) {
            store4(&op.out[head_index(half) * op.parts + part].peak, {peak[half], sum, 0.0f, 0.0f});
        }
    }
}

} // namespace ambient::cuda
