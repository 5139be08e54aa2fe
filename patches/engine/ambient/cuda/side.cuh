// The quantiser's side rows. A thread block takes `Tile` rows by `Tile` columns; a sum's order does not depend on that.
#pragma once

#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

template <int Warps> using side_sums = float[4][5][Warps];

AMBIENT_SHARED int side_tiles(const quantise_op &op, int tile) {
    return 2 * ceil_div(op.side_rows, tile) * ceil_div(op.columns, tile);
}

template <int Warps, int Tile>
__device__ __forceinline__ void multiply_side(const quantise_op &op, int index, side_sums<Warps> &of_warps) {
    const int column_tiles = ceil_div(op.columns, Tile), matrix = index % 2;
    const int first_column = index / 2 % column_tiles * Tile, first_row = index / 2 / column_tiles * Tile;
    const void *weights = matrix ? op.side[1] : op.side[0];
    float sums[Tile][Tile + 1] = {}; // of each column: its rows, then its squares
    const auto sweep = [&](auto load_weights) {
#pragma unroll(Warps > 8 ? 1 : Tile > 2 ? 2 : 5)
        for (int j = 4 * threadIdx.x; j < op.width; j += 128 * Warps) {
            const float4 norm = load4(op.weight + j);
            float4 rows[Tile];
#pragma unroll
            for (int r = 0; r < Tile; r++) {
                rows[r] = load_weights(min(first_row + r, op.side_rows - 1) * op.width + j);
            }
#pragma unroll
            for (int c = 0; c < Tile; c++) {
                const float4 x = load4(op.x + min(first_column + c, op.columns - 1) * op.width + j);
                sums[c][Tile] = dot(x, x, sums[c][Tile]);
#pragma unroll
                for (int r = 0; r < Tile; r++) {
                    sums[c][r] = dot(times(x, norm), rows[r], sums[c][r]);
                }
            }
        }
    };
    if (op.side_is_bf16) {
        sweep([&](int at) {
            const uint2 bits = static_cast<const uint2 *>(weights)[at / 4];
            return float4{__uint_as_float(bits.x << 16), __uint_as_float(bits.x & 0xffff0000),
                          __uint_as_float(bits.y << 16), __uint_as_float(bits.y & 0xffff0000)};
        });
    } else {
        sweep([&](int at) { return load4(static_cast<const float *>(weights) + at); });
    }
#pragma unroll
    for (int i = 0; i < Tile * (Tile + 1); i++) {
        const float sum = lane_sum(sums[i % Tile][i / Tile]);
        if (threadIdx.x % 32 == 0) {
            of_warps[i % Tile][i / Tile][threadIdx.x / 32] = sum;
        }
    }
    __syncthreads();
    const int c = threadIdx.x / Tile, r = threadIdx.x % Tile;
    if (c < Tile && first_column + c < op.columns && first_row + r < op.side_rows) {
        float sum = 0.0f, squares = 0.0f;
#pragma unroll
        for (int w = 0; w < Warps; w++) {
            sum += of_warps[c][r][w], squares += of_warps[c][Tile][w];
        }
        op.side_out[(matrix * op.columns + first_column + c) * op.side_rows + first_row + r] =
            sum * inverse_rms(squares, op.width, op.epsilon);
    }
}

} // namespace ambient::cuda
