// The products' shaders and tiles.
#include "ambient-shaders.h"
#include "ambient/vulkan/dispatch.h"

#include <algorithm>

namespace ambient::vulkan {
namespace {

constexpr int most_tile_columns = 8, most_slices = 12, quad_blocks = 4;

void dispatch_product(const recorder &to, const variant &which, std::array<int, 3> workgroups, const project_op &op,
                      int slices = 0) {
    const matrix_stack &stack = op.stack;
    dispatch(to, which, workgroups, stack.weights[0], stack.weights[1], stack.weights[2], op.in, op.residual, op.chosen,
             op.out, stack.rows[0], stack.rows[0] + stack.rows[1], op.total_rows(), op.width / block_weights,
             op.columns, slices);
}

// The slices depend on the width alone, because they decide the order of the sums.
void record_slices(const recorder &to, const shader &source, const project_op &op, int pieces) {
    const abilities &can = to.card.can;
    const int slices = ceil_div(pieces, ceil_div(pieces, most_slices));
    int rows = to.tiles.narrow_rows;
    const auto threads_for = [&](int columns) {
        return ceil_div(rows * std::max(slices, columns), can.lanes) * can.lanes;
    };
    while (threads_for(most_tile_columns) > can.most_threads) {
        rows /= 2;
    }
    const auto variant_for = [&](int columns) {
        return specialised(source, threads_for(columns), op.format, columns, rows);
    };
    // All at once, or some later reply would wait for the compiler.
    int columns = 0;
    for (int each = most_tile_columns; each > 0; each /= 2) {
        to.card.pipeline(variant_for(each));
        columns = each >= op.columns || columns == 0 ? each : columns;
    }
    dispatch_product(to, variant_for(columns), {ceil_div(op.columns, columns), ceil_div(op.total_rows(), rows), 1}, op,
                     slices);
}

uint32_t shared_bytes(wide_tile tile) {
    return (tile.rows + tile.columns) * sizeof(activation_record) + (2 * tile.rows + tile.columns) * sizeof(float);
}

void record_gemm(const recorder &to, const project_op &op, matrix_shape shape) {
    const abilities &can = to.card.can;
    const wide_tile tile = shared_bytes(to.tiles.wide) <= can.shared_bytes ? to.tiles.wide : tiling().wide;
    // A thread has so many sums. Cards with narrow subgroups have few registers.
    const uint32_t sums = can.lanes == 32 ? 64 : 32, threads = tile.rows * tile.columns / sums;
    const uint32_t own_columns = can.lanes >= 32 ? 32 : 16, own_rows = sums * can.lanes / own_columns;
    dispatch_product(to,
                     specialised(shaders::gemm, threads, op.format, tile.columns, tile.rows, own_columns, own_rows,
                                 shape.m, shape.n, shape.k),
                     {ceil_div(op.columns, tile.columns), ceil_div(op.total_rows(), tile.rows), 1}, op);
}

} // namespace

void record(const recorder &to, const project_op &op) {
    const abilities &can = to.card.can;
    if (op.columns > invariant_columns && can.byte_matrices) {
        return record_gemm(to, op, *can.byte_matrices);
    }
    record_slices(to, can.has_byte_dots ? shaders::matvec : shaders::matvec_bytewise, op,
                  op.width / (quad_blocks * block_weights));
}

void record(const recorder &to, const plain_product_op &op) {
    record_slices(to, shaders::plain, op, op.width / block_weights);
}

void record(const recorder &to, const lookup_op &op) {
    dispatch_product(to, specialised(shaders::lookup, usual_threads, op.format),
                     {ceil_div(op.width / 4, usual_threads), op.total_rows(), 1}, op);
}

} // namespace ambient::vulkan
