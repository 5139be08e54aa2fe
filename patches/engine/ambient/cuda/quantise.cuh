// The quantiser as a launch of its own. A thread block takes one transform of one column, or computes side rows.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/transform.cuh"

namespace ambient::cuda {

// What a launch's thread blocks do, in this order.
struct quantise_tasks {
    int transforms; // of each column
    int side_tiles;
};

template <prologue Kind, int Size, int SideTile>
__global__ void __launch_bounds__(Size / 4, Size > 1024 ? 1 : 2)
    quantise_kernel(const quantise_op op, const quantise_tasks tasks) {
    constexpr int warps = Size / block_weights;
    __shared__ quantise_scratch<warps> scratch;
    const int column = blockIdx.x, task = blockIdx.y;
    if (task < tasks.transforms) {
        return transform(op, Kind, column, task, scratch);
    }
    const int other = (task - tasks.transforms) * op.columns + column;
    if (Kind == prologue::rms_norm && other < tasks.side_tiles) {
        multiply_side<warps, SideTile>(op, other, scratch.of_side);
    }
}

template <prologue Kind, int Size, int SideTile>
void launch_quantise(const quantise_op &op, const launch_target &target) {
    const quantise_tasks tasks = {op.width / Size, side_tiles(op, SideTile)};
    const dim3 grid(op.columns, tasks.transforms + ceil_div(tasks.side_tiles, op.columns));
    launch<quantise_kernel<Kind, Size, SideTile>>(target, grid, Size / 4, 0, op, tasks);
}

template <prologue Kind, int SideTile = 1> void launch_quantise(const quantise_op &op, const launch_target &target) {
    if (op.hadamard == 4096) {
        launch_quantise<Kind, 4096, std::min(SideTile, 2)>(op, target); // its threads have fewer registers
    } else {
        launch_quantise<Kind, 1024, SideTile>(op, target);
    }
}

inline void run(const quantise_op &op, const launch_target &target) {
    switch (op.kind) {
    case prologue::none:
        return launch_quantise<prologue::none>(op, target);
    case prologue::rms_norm:
        return op.side_rows == 0 || op.columns == 1 ? launch_quantise<prologue::rms_norm>(op, target)
               : op.columns <= 8                    ? launch_quantise<prologue::rms_norm, 2>(op, target)
                                                    : launch_quantise<prologue::rms_norm, 4>(op, target);
    case prologue::swiglu:
        return launch_quantise<prologue::swiglu>(op, target);
    case prologue::gated_norm:
        return launch_quantise<prologue::gated_norm>(op, target);
    case prologue::attention_gate:
        return launch_quantise<prologue::attention_gate>(op, target);
    case prologue::attention_join:
        return launch_quantise<prologue::attention_join>(op, target);
    }
}

} // namespace ambient::cuda
