// Chooses the kernel and the tile for a ternary product, from its shape and the number of multiprocessors.
#pragma once

#include "gemm.cuh"
#include "matvec.cuh"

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
    for (int slices = 2; slices <= std::min(runs, 8) && op.total_rows() % 4 == 0; slices++) {
        best = cost(slices) < cost(best) ? slices : best;
    }
    return best;
}

// Scratch space that `run` needs.
inline size_t scratch_floats(const project_op &op, const launch_target &target) {
    const int slices = op.columns > narrow_columns ? gemm_slices(op, target) : 1;
    return slices > 1 ? size_t(slices) * op.total_rows() * op.columns : 0;
}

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
