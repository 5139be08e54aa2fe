// The attention mask.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int mask_threads = 256;

static __global__ void __launch_bounds__(mask_threads) mask_kernel(const mask_op op) {
    const int key = blockIdx.y * mask_threads + threadIdx.x;
    if (key < op.keys) {
        op.write(blockIdx.x, key);
    }
}

inline void run(const mask_op &op, const launch_target &target) {
    const dim3 grid(op.streams * op.tokens, (op.keys + mask_threads - 1) / mask_threads);
    launch<mask_kernel>(target, grid, mask_threads, 0, op);
}

} // namespace ambient::cuda
