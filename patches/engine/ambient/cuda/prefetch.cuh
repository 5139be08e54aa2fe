// Starts the next product's weights on their way to the L2 cache, so that the bus works while the card starts a kernel.
#pragma once

#include "ambient/cuda/ptx.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

struct prefetch_plan {
    matrix_stack weights;
    int row_bytes;
    int bytes; // in all; may be zero

    // The start of the rows that this share of that product begins with.
    __device__ __forceinline__ void start(int share, int shares) const {
        constexpr int rows = 32, line = 64;
        if (bytes == 0) {
            return;
        }
        const int row = int(unsigned(weights.total_rows()) * share / shares) + threadIdx.x % rows;
        const int end = row < weights.total_rows() ? min(bytes / shares / rows, row_bytes) : 0;
        const uint8_t *from = weights.row(row, row_bytes);
        for (int at = threadIdx.x / rows * line; at < end; at += blockDim.x / rows * line) {
            prefetch(from + at);
        }
    }
};

} // namespace ambient::cuda
