// Chooses the kernel and the tile for a ternary product, from its shape and the number of multiprocessors.
#pragma once

#include "ambient/cuda/gemm.cuh"
#include "ambient/cuda/matvec.cuh"

#include <algorithm>

namespace ambient::cuda {

template <weight_format Format, int Columns> void choose_matvec(const project_op &op, const launch_target &target) {
    // Taller tiles pay where they bring the work down to one thread block on each multiprocessor.
    if (row_tile::count(op, 40) <= target.multiprocessors && target.multiprocessors < row_tile::count(op, 32)) {
        launch_matvec<matvec_shape<Format, 5, Columns, Columns <= 4 ? 5 : 3>>(op, target);
    } else {
        launch_matvec<matvec_shape<Format, 4, Columns, Columns <= 8 ? 3 : 2>>(op, target);
    }
}

// The GEMM's scratch space. Each wide product asks for all of it, so that ggml's pool has grown after the first and
// cannot fail later. Batches of up to 1,024 tokens of the 27B use 44 MiB at most.
constexpr size_t max_scratch_floats = (64 << 20) / sizeof(float);

// Into how many slices the GEMM splits the width. Costs are in the time that one more thread block on a multiprocessor
// adds for one weight block, fitted to measurements on the 27B's shapes.
inline int gemm_slices(const project_op &op, const launch_target &target) {
    const int tiles = ceil_div(op.columns, gemm_columns) * row_tile::count(op, gemm_rows);
    const int runs = op.width / block_weights / gemm_run_blocks;
    const double slab = double(op.total_rows()) * op.columns / target.multiprocessors / 1500;
    const auto cost = [&](int slices) {
        const double busiest = ceil_div(tiles * slices, target.multiprocessors) + 0.7;
        return busiest * (ceil_div(runs, slices) * gemm_run_blocks + 2) + (slices > 1 ? 4 + slices * slab : 0);
    };
    int best = 1;
    const int most = int(std::min<size_t>(std::min(runs, 8), max_scratch_floats / op.total_rows() / op.columns));
    for (int slices = 2; slices <= most && op.total_rows() % 4 == 0; slices++) {
        best = cost(slices) < cost(best) ? slices : best;
    }
    return best;
}

// Scratch space that `run` needs.
inline size_t scratch_floats(const project_op &op) { return op.columns > narrow_columns ? max_scratch_floats : 0; }

template <weight_format Format> void choose_kernel(const project_op &op, float *scratch, const launch_target &target) {
    if (op.columns <= 4) {
        choose_matvec<Format, 4>(op, target);
    } else if (op.columns <= 8) {
        choose_matvec<Format, 8>(op, target);
    } else if (op.columns <= narrow_columns) {
        choose_matvec<Format, narrow_columns>(op, target);
    } else {
        launch_gemm<Format>(op, gemm_slices(op, target), scratch, target);
    }
}

inline void run(const project_op &op, float *scratch, const launch_target &target) {
    if (op.format == weight_format::ptq1_0) {
        choose_kernel<weight_format::ptq1_0>(op, scratch, target);
    } else {
        choose_kernel<weight_format::pq2_0>(op, scratch, target);
    }
}

} // namespace ambient::cuda
