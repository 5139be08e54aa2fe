// An adapter's low-rank term, added to the results of a product. A thread takes one row through a tile of columns.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int adapt_threads = 256;

template <int Columns> __global__ void __launch_bounds__(adapt_threads) adapt_kernel(const adapt_op op) {
    constexpr int step = adapt_op::rank_step;
    __shared__ __align__(16) float low[Columns][step];
    const adapt_op::share own = op.share_of(blockIdx.x, adapt_threads);
    const int first_column = blockIdx.y * Columns, row = min(own.first + int(threadIdx.x), own.height - 1);
    const auto column_of = [&](int c) { return min(first_column + c, op.columns - 1); };

    // All loads are under way before the first wait.
    float given[Columns], sums[Columns] = {};
#pragma unroll
    for (int c = 0; c < Columns; c++) {
        const int at = column_of(c) * own.height + row;
        given[c] = __fadd_rn(own.results[at], load_if(op.residual + at, op.residual != nullptr));
    }
    for (int first = 0; first < op.rank; first += step) {
        const uint4 *packed = reinterpret_cast<const uint4 *>(op.up + size_t(own.rows_before + row) * op.rank + first);
        const uint4 halves[2] = {packed[0], packed[1]};
        if (threadIdx.x < Columns * step) {
            low[threadIdx.x / step][threadIdx.x % step] =
                op.low_rank(own.target, first + threadIdx.x % step, column_of(threadIdx.x / step));
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < step / 4; i++) {
            const __half2 *pairs = reinterpret_cast<const __half2 *>(halves) + 2 * i;
            const float2 a = __half22float2(pairs[0]), b = __half22float2(pairs[1]);
#pragma unroll
            for (int c = 0; c < Columns; c++) {
                sums[c] = dot({a.x, a.y, b.x, b.y}, load4(&low[c][4 * i]), sums[c]);
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int c = 0; c < Columns; c++) {
        store_if(op.out + size_t(own.rows_before) * op.columns + column_of(c) * own.height + row,
                 fmaf(sums[c], op.scale, given[c]),
                 first_column + c < op.columns && own.first + threadIdx.x < own.height);
    }
}

template <int Columns> void launch_adapt(const adapt_op &op, const launch_target &target) {
    int shares = 0;
    for (const int rows : op.rows) {
        shares += ceil_div(rows, adapt_threads);
    }
    launch<adapt_kernel<Columns>>(target, dim3(shares, ceil_div(op.columns, Columns)), adapt_threads, 0, op);
}

inline void run(const adapt_op &op, const launch_target &target) {
    op.columns == 1                   ? launch_adapt<1>(op, target)
    : op.columns <= invariant_columns ? launch_adapt<4>(op, target)
                                      : launch_adapt<16>(op, target);
}

} // namespace ambient::cuda
