// Ternary mat-vec for 1 to 16 columns. Each weight is read and unpacked once, whatever the width.
//
// A thread block takes 8 * RowSets rows and walks along them. Warp w multiplies block w of every chunk, and the eight
// sums are added in order at the end, so a result depends on neither the tile nor the width.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/prefix.cuh"
#include "ambient/cuda/ternary.cuh"

#include <type_traits>

namespace ambient::cuda {

// A warp's sums for up to `Columns` columns, from plain digits.
template <weight_format Format, int RowSets, int Columns> struct digit_sums {
    static constexpr int column_sets = ceil_div(Columns, 8), row_pairs = ceil_div(RowSets, 2);
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4;
    const unpacker<Format> unpack{c};
    float sums[column_sets][row_pairs][4] = {};

    // `block` is in row g; record(column) finds the activations.
    template <typename Record>
    __device__ __forceinline__ void add(const uint8_t *block, int set_stride, Record record) {
        weight_quarter w[2 * row_pairs] = {};
#pragma unroll
        for (int set = 0; set < RowSets; set++) {
            w[set] = unpack(block + set * set_stride);
        }
#pragma unroll
        for (int set = 0; set < column_sets; set++) {
            const auto x = activation_quarter::of(record(8 * set + g), c);
            const auto scales = activation_scales::of(record(8 * set + 2 * c), record(8 * set + 2 * c + 1));
#pragma unroll
            for (int pair = 0; pair < row_pairs; pair++) {
                accumulate(sums[set][pair], w + 2 * pair, x, scales);
            }
        }
    }

    // Calls visit(row, column, sum) for this lane's sums.
    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
        for (int i = 0; i < 2 * column_sets * RowSets; i++) {
            const int set = i % RowSets, column = i / RowSets;
            visit(8 * set + g, column / 2 * 8 + 2 * c + column % 2,
                  sums[column / 2][set / 2][set % 2 * 2 + column % 2]);
        }
    }
};

template <weight_format Format, int RowSets, int Columns, int Stages> struct matvec_shape {
    using sums = std::conditional_t<Format == weight_format::ptq1_0 && Columns <= 4, prefix_sums<RowSets>,
                                    digit_sums<Format, RowSets, Columns>>;
    static constexpr weight_format format = Format;
    static constexpr int stages = Stages, max_columns = Columns;
    static constexpr int threads = 32 * chunk_blocks;
    static constexpr int resident_blocks = Columns > 4 || RowSets > 4 ? 2 : 4; // limits the registers
    static constexpr int rows = 8 * RowSets;
    static constexpr int row_pieces = chunk_blocks * block_bytes(Format) / 16;
    // An odd number of 16-byte pieces puts eight rows in different banks.
    static constexpr int row_stride = (row_pieces | 1) * 16;
    static constexpr int weight_bytes = rows * row_stride;
    static constexpr int stage_bytes = weight_bytes + chunk_blocks * Columns * int(sizeof(activation_record));
    static constexpr int shared_bytes = Stages * stage_bytes;
    static_assert(shared_bytes <= max_shared_bytes);
    static_assert(Columns * chunk_blocks * rows * sizeof(float) <= shared_bytes, "the sums reuse the stages");
};

template <typename Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::resident_blocks) matvec_kernel(const project_op op) {
    constexpr int lanes_to_row = Shape::row_pieces <= 16 ? 16 : 32, rows_at_once = Shape::threads / lanes_to_row;
    constexpr int warps = Shape::threads / 32;
    extern __shared__ __align__(16) uint8_t shared[];
    const unsigned thread = threadIdx.x;
    const row_tile tile(op, blockIdx.x, Shape::rows);
    const unsigned row_bytes = op.row_bytes(), input_bytes = chunk_blocks * op.columns * sizeof(activation_record);
    const int steps = unsigned(op.width) / chunk_weights;

    const unsigned first_row = thread / lanes_to_row, piece = thread % lanes_to_row;
    const int my_rows = kept(piece < Shape::row_pieces ? tile.rows - first_row : 0);
    const int my_input = kept(input_bytes - thread * 16);
    const uint8_t *weights_from = tile.weights + (first_row * row_bytes + piece * 16);
    const uint8_t *input_from = reinterpret_cast<const uint8_t *>(op.in) + thread * 16;
    const uint32_t weights_to = kept(shared_address(shared) + first_row * Shape::row_stride + piece * 16);
    const uint32_t input_to = kept(shared_address(shared) + Shape::weight_bytes + thread * 16);

    // The activations share the queue: a plain load would wait behind all the weights already asked for.
    const auto request = [&](int step, int stage) {
        if (step < steps) {
            const uint8_t *weights = advanced(weights_from, step, Shape::row_pieces * 16);
            const uint8_t *input = advanced(input_from, step, input_bytes);
#pragma unroll
            for (int row = 0; row < Shape::rows; row += rows_at_once) {
                if (row < my_rows) {
                    copy_async(weights_to + stage * Shape::stage_bytes + row * Shape::row_stride,
                               row == 0 ? weights : advanced(weights, row_bytes, row));
                }
            }
#pragma unroll
            for (int at = 0; at < Shape::stage_bytes - Shape::weight_bytes; at += Shape::threads * 16) {
                if (at < my_input) {
                    copy_async(input_to + stage * Shape::stage_bytes + at, input + at);
                }
            }
        }
        commit_copies();
    };
#pragma unroll
    for (int stage = 0; stage < Shape::stages - 1; stage++) {
        request(stage, stage);
    }

    // Rows past the tile's end hold stale bytes, and columns past the batch's end repeat the last; neither is stored.
    const uint8_t *weights = shared + thread % 32 / 4 * Shape::row_stride + thread / 32 * block_bytes(Shape::format);
    const auto *records =
        reinterpret_cast<const activation_record *>(shared + Shape::weight_bytes) + thread / 32 * op.columns;
    typename Shape::sums sums;
#pragma unroll 1
    for (int first = 0; first < steps; first += Shape::stages) {
#pragma unroll
        for (int stage = 0; stage < Shape::stages; stage++) {
            if (stage > 0 && first + stage >= steps) {
                break;
            }
            await_copies<Shape::stages - 2>();
            __syncthreads();
            request(first + stage + Shape::stages - 1, (stage + Shape::stages - 1) % Shape::stages);
            sums.add(weights + stage * Shape::stage_bytes, 8 * Shape::row_stride, [&](int column) -> auto & {
                const auto *record = reinterpret_cast<const uint8_t *>(records + min(column, op.columns - 1));
                return *reinterpret_cast<const activation_record *>(record + stage * Shape::stage_bytes);
            });
        }
    }

    __syncthreads();
    float *const partial = reinterpret_cast<float *>(shared); // [column][warp][row]
    sums.for_each([&](int row, int column, float sum) {
        if (column < Shape::max_columns) {
            partial[(column * warps + threadIdx.x / 32) * Shape::rows + row] = sum;
        }
    });
    __syncthreads();
#pragma unroll
    for (int first = 0; first < Shape::max_columns * Shape::rows; first += Shape::threads) {
        const int column = (first + threadIdx.x) / Shape::rows, row = (first + threadIdx.x) % Shape::rows;
        if (column < op.columns && row < tile.rows) {
            const size_t at = tile.result(row, column);
            const float residual = op.residual ? op.residual[at] : 0.0f;
            float sum = 0.0f;
#pragma unroll
            for (int warp = 0; warp < warps; warp++) {
                sum += partial[(column * warps + warp) * Shape::rows + row];
            }
            op.out[at] = fmaf(sum, dot_unit, residual);
        }
    }
}

template <typename Shape> void launch_matvec(const project_op &op, const launch_target &target) {
    launch<matvec_kernel<Shape>>(target, row_tile::count(op, Shape::rows), Shape::threads, Shape::shared_bytes, op);
}

} // namespace ambient::cuda
