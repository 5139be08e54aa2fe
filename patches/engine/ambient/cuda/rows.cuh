// How a product's rows are dealt to thread blocks. No thread block's share spans two matrices.
#pragma once

#include "ambient/ops/ops.h"

#include <algorithm>

namespace ambient::cuda {

struct row_split {
    int each;          // rows of a share; a matrix's last may have fewer
    int second, third; // the first shares of those matrices
    int count;

    static row_split in_shares_of(const matrix_stack &stack, int rows) {
        const int second = ceil_div(stack.rows[0], rows), third = second + ceil_div(stack.rows[1], rows);
        return {rows, second, third, third + ceil_div(stack.rows[2], rows)};
    }

    // The smallest shares, in multiples of `unit` rows, of which there are at most `most`: they run in a single wave.
    static row_split among(const matrix_stack &stack, int most, int unit) {
        most = std::max(most, max_matrices);
        int rows = ceil_div(ceil_div(stack.total_rows(), most), unit) * unit;
        while (in_shares_of(stack, rows).count > most) {
            rows += unit;
        }
        return in_shares_of(stack, rows);
    }
};

// A product's thread blocks: one for each share of the rows and tile of the columns, or several if its width is sliced.
struct tiling {
    row_split split;
    int column_tiles;
    int sliced_tiles = 0, slices = 1; // the last tiles, and the slices of each

    int tiles() const { return split.count * column_tiles; }
    int blocks() const { return tiles() + sliced_tiles * (slices - 1); }

    // For thread blocks that each walk through many tiles of rows: as many as the card holds at once.
    template <typename Shape> static tiling in_one_wave(const project_op &op, int multiprocessors, int unit) {
        const int column_tiles = ceil_div(op.columns, Shape::columns);
        return {row_split::among(op.stack, multiprocessors * Shape::resident / column_tiles, unit), column_tiles};
    }
};

struct row_share {
    const uint8_t *matrix;
    int height; // of the matrix
    int first;  // in the matrix
    int rows;
    int rows_before; // in earlier matrices

    __device__ __forceinline__ row_share(const matrix_stack &stack, const row_split &split, int index) {
        const int which = (index >= split.second) + (index >= split.third);
        matrix = stack.weights[which];
        height = stack.rows[which];
        first = (index - (which == 0 ? 0 : which == 1 ? split.second : split.third)) * split.each;
        rows = min(split.each, height - first);
        rows_before = (which > 0 ? stack.rows[0] : 0) + (which > 1 ? stack.rows[1] : 0);
    }

    __device__ __forceinline__ const uint8_t *row(int index, uint32_t row_bytes) const {
        return matrix + size_t(uint32_t(first + index)) * row_bytes;
    }

    // Where the first row's result lies.
    __device__ __forceinline__ size_t result(int column, int columns) const {
        return size_t(rows_before) * columns + size_t(column) * height + first;
    }
};

} // namespace ambient::cuda
