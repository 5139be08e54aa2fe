// Chooses the gated delta net's kernels: token by token for a narrow batch, in runs on the tensor cores for a wide one.
#pragma once

#include "ambient/cuda/recur-scan.cuh"
#include "ambient/cuda/recur-steps.cuh"

namespace ambient::cuda {

inline bool needs_scratch(const recur_op &op) { return op.tokens > narrow_columns; }

inline void run(const recur_op &op, void *scratch, const launch_target &target) {
    const int runs = ceil_div(op.tokens, run_tokens);
    const size_t vectors = size_t(op.sequences) * runs * op.layout.key_heads;
    const size_t matrices = size_t(op.sequences) * runs * op.layout.value_heads;
    // The scratch space holds 5,000 tokens of the 27B.
    if (!needs_scratch(op) || vectors * sizeof(run_vectors) + matrices * sizeof(run_matrices) > scratch_bytes) {
        return launch_stepwise(op, target);
    }
    auto *first = static_cast<run_vectors *>(scratch);
    const prepared_runs prepared = {first, reinterpret_cast<run_matrices *>(first + vectors)};
    launch<recur_prepare_kernel>(target, dim3(op.layout.key_heads, runs, op.sequences), 32 * prepare_warps, 0, op,
                                 prepared);
    launch<recur_scan_kernel>(target, dim3(op.layout.value_heads * delta_head / scan_columns, op.sequences),
                              32 * scan_warps, 0, op, prepared);
}

} // namespace ambient::cuda
