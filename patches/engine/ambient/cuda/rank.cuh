// The highest of each group of tokens, a thread block to a group: the drafter's vocabulary and the samplers'
// shortlists.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int rank_warps = 8, rank_each = token_groups::most_members / (32 * rank_warps);

// A thread's members of its thread block's group.
struct group_share {
    int tokens[rank_each]; // -1 past the vocabulary's end

    __device__ __forceinline__ explicit group_share(const token_groups &vocabulary) {
#pragma unroll
        for (int i = 0; i < rank_each; i++) {
            const int token = vocabulary.token(blockIdx.x, member(i));
            tokens[i] = token < vocabulary.tokens ? token : -1;
        }
    }

    __device__ __forceinline__ static int member(int i) {
        return threadIdx.x / 32 * 32 * rank_each + 32 * i + threadIdx.x % 32;
    }

    __device__ __forceinline__ void load(float (&to)[rank_each], const float *values) const {
#pragma unroll
        for (int i = 0; i < rank_each; i++) {
            to[i] = load_if(values + tokens[i], tokens[i] >= 0);
        }
    }

    // Each member's place among the `quota` highest, which stay in order, or -1. Returns how many places are taken.
    __device__ __forceinline__ int place_highest(int (&places)[rank_each], const float (&values)[rank_each],
                                                 int quota) const {
        __shared__ __align__(16) int counts[2][rank_warps];
        uint32_t keys[rank_each];
#pragma unroll
        for (int i = 0; i < rank_each; i++) {
            keys[i] = tokens[i] < 0 ? 0 : token_groups::rank_key(__float_as_uint(values[i]), member(i));
        }
        int turn = 0, before = 0;
        const auto reaching = [&](uint32_t least) {
            int mine = 0, all = before = 0;
#pragma unroll
            for (int i = 0; i < rank_each; i++) {
                mine += keys[i] >= least;
            }
            mine = __reduce_add_sync(whole_warp, mine);
            if (threadIdx.x % 32 == 0) {
                counts[turn][threadIdx.x / 32] = mine;
            }
            __syncthreads();
#pragma unroll
            for (int warp = 0; warp < rank_warps; warp++) {
                before = warp == threadIdx.x / 32 ? all : before;
                all += counts[turn][warp];
            }
            turn ^= 1;
            return all;
        };
        // No two keys are equal, so some threshold lets exactly the quota through, unless the group is smaller.
        uint32_t least = 0;
        for (uint32_t bit = 1u << 31, count = 0; bit > 0 && count != quota; bit /= 2) {
            count = reaching(least | bit);
            least |= count >= quota ? bit : 0;
        }
        least = max(least, 1u);
        const int taken = reaching(least);
#pragma unroll
        for (int i = 0; i < rank_each; i++) {
            const uint32_t lanes = __ballot_sync(whole_warp, keys[i] >= least);
            places[i] = keys[i] >= least ? before + __popc(lanes & ((1u << threadIdx.x % 32) - 1)) : -1;
            before += __popc(lanes);
        }
        return taken;
    }
};

static __global__ void __launch_bounds__(32 * rank_warps) nominate_kernel(const nominate_op op) {
    __shared__ float scratch[3][rank_warps];
    const group_share mine(op.vocabulary);
    float scores[rank_each], logits[rank_each], next[rank_each], members = 0.0f;
    mine.load(scores, op.scores);
    mine.load(next, op.logits);
#pragma unroll
    for (int i = 0; i < rank_each; i++) {
        scores[i] -= op.fading, members += mine.tokens[i] >= 0;
    }
    members = block_sum(members, scratch[2]);
    for (int row = 0; row < op.rows; row++) {
        float sum = 0.0f;
#pragma unroll
        for (int i = 0; i < rank_each; i++) {
            sum += logits[i] = next[i];
        }
        mine.load(next, op.logits + size_t(min(row + 1, op.rows - 1)) * op.vocabulary.tokens);
        const float mean = block_sum(sum, scratch[row % 2]) / members;
#pragma unroll
        for (int i = 0; i < rank_each; i++) {
            scores[i] = fminf(fmaxf(scores[i], logits[i] - mean), op.highest_score);
        }
    }
    int places[rank_each];
    mine.place_highest(places, scores, op.quota);
#pragma unroll
    for (int i = 0; i < rank_each; i++) {
        store_if(op.scores + mine.tokens[i], scores[i], mine.tokens[i] >= 0);
        if (places[i] >= 0) {
            op.chosen[blockIdx.x * op.quota + places[i]] = mine.tokens[i];
        }
    }
}

static __global__ void __launch_bounds__(32 * rank_warps) sift_kernel(const sift_op op) {
    __shared__ sifted_row::entry entries[sifted_row::quota];
    __shared__ sifted_row::range ranges[rank_warps];
    const group_share mine(op.vocabulary());
    float logits[rank_each];
    int places[rank_each];
    mine.load(logits, op.logits + size_t(blockIdx.y) * op.tokens);
    const int taken = mine.place_highest(places, logits, sifted_row::quota);
    sifted_row::range range = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < rank_each; i++) {
        if (places[i] >= 0) {
            entries[places[i]] = {mine.tokens[i], logits[i]};
            range.peak = fmaxf(range.peak, logits[i]);
        } else if (mine.tokens[i] >= 0) {
            range.bound = fmaxf(range.bound, logits[i]);
        }
    }
    range = {lane_max(range.peak), lane_max(range.bound)};
    if (threadIdx.x % 32 == 0) {
        ranges[threadIdx.x / 32] = range;
    }
    __syncthreads();
    // One warp writes it all, so that it crosses the bus in few pieces.
    if (threadIdx.x < 32) {
        sifted_row &out = op.out[blockIdx.y];
        range = ranges[threadIdx.x % rank_warps];
        range = {lane_max(range.peak), lane_max(range.bound)};
        if (threadIdx.x < sifted_row::quota) {
            out.entries[blockIdx.x][threadIdx.x] =
                threadIdx.x < taken ? entries[threadIdx.x] : sifted_row::entry{-1, -INFINITY};
        } else if (threadIdx.x == sifted_row::quota) {
            out.ranges[blockIdx.x] = range;
        }
    }
}

inline void run(const nominate_op &op, const launch_target &target) {
    launch<nominate_kernel>(target, op.vocabulary.count, 32 * rank_warps, 0, op);
}

inline void run(const sift_op &op, const launch_target &target) {
    launch<sift_kernel>(target, dim3(sifted_row::groups, op.rows), 32 * rank_warps, 0, op);
}

} // namespace ambient::cuda
