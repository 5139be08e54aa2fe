// Rows of a table in the host's memory. Each thread takes one byte, so all of them cross the bus in one round trip.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int fetch_threads = 256;

static __global__ void __launch_bounds__(fetch_threads) fetch_kernel(const fetch_op op) {
    const int byte = blockIdx.x * fetch_threads + threadIdx.x, row = blockIdx.y;
    if (byte < op.row_bytes) {
        op.out[size_t(row) * op.row_bytes + byte] = op.source_of(row)[byte];
    }
}

inline void run(const fetch_op &op, const launch_target &target) {
    launch<fetch_kernel>(target, dim3((op.row_bytes + fetch_threads - 1) / fetch_threads, op.rows), fetch_threads, 0,
                         op);
}

} // namespace ambient::cuda
