// The drafter's greedy choice. One thread block reads all logits of a row, so it keeps many loads in flight.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/ptx.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int pick_threads = 1024, pick_loads = 16;

struct ranked_logit {
    float logit;
    int index;
};

__device__ __forceinline__ ranked_logit best_of_warp(ranked_logit own) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) {
        const ranked_logit other = {__shfl_xor_sync(whole_warp, own.logit, distance),
                                    __shfl_xor_sync(whole_warp, own.index, distance)};
        if (other.logit > own.logit || (other.logit == own.logit && other.index < own.index)) {
            own = other;
        }
    }
    return own;
}

static __global__ void __launch_bounds__(pick_threads) pick_kernel(const pick_op op) {
    __shared__ ranked_logit of_warps[pick_threads / 32];
    const float *const logits_of_row = op.logits + size_t(blockIdx.x) * op.count;
    ranked_logit best = {-INFINITY, 0};
    for (int first = threadIdx.x; first < op.count; first += pick_loads * pick_threads) {
        float logits[pick_loads];
#pragma unroll
        for (int i = 0; i < pick_loads; i++) {
            logits[i] = first + i * pick_threads < op.count ? logits_of_row[first + i * pick_threads] : -INFINITY;
        }
#pragma unroll
        for (int i = 0; i < pick_loads; i++) {
            if (logits[i] > best.logit) {
                best = {logits[i], first + i * pick_threads};
            }
        }
    }
    best = best_of_warp(best);
    if (threadIdx.x % 32 == 0) {
        of_warps[threadIdx.x / 32] = best;
    }
    __syncthreads();
    best = best_of_warp(of_warps[threadIdx.x % 32]);
    if (threadIdx.x == 0) {
        op.choose(blockIdx.x, best.index);
    }
}

inline void run(const pick_op &op, const launch_target &target) {
    launch<pick_kernel>(target, op.rows, pick_threads, 0, op);
}

} // namespace ambient::cuda
