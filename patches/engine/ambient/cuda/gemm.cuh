// Ternary GEMM for wide batches, straight from the packed weights.
//
// Each warp unpacks 32 rows into registers, a block at a time, and runs them past all the tile's columns, so unpacked
// weights never touch shared memory. Where the tiles alone would leave multiprocessors idle, the width is split too.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/cuda/ternary.cuh"

namespace ambient::cuda {

// Tiles of 256 rows or 128 columns measured within 5%, and fill the card worse in short batches.
constexpr int gemm_rows = 128;
constexpr int gemm_columns = 64;
constexpr int gemm_run_blocks = 4; // weights are staged in runs, activations block by block

template <weight_format Format> struct gemm_tile {
    static constexpr int threads = gemm_rows;
    static constexpr int run_bytes = gemm_run_blocks * block_bytes(Format);
    static constexpr int piece_bytes = run_bytes % 16 == 0 ? 16 : 8;
    static constexpr int weight_bytes = gemm_rows * run_bytes;
    static constexpr int input_bytes = gemm_columns * int(sizeof(activation_record));
    static constexpr int shared_bytes = 2 * (weight_bytes + input_bytes);
};

// With gridDim.z > 1, slice z of the width goes to slab z of `slabs`; otherwise the results are final.
template <weight_format Format>
__global__ void __launch_bounds__(gemm_rows, 3) gemm_kernel(const project_op op, float *slabs) {
    using shape = gemm_tile<Format>;
    static_assert(shape::shared_bytes <= max_shared_bytes);
    extern __shared__ __align__(16) uint8_t shared[];
    uint8_t *const inputs = shared + 2 * shape::weight_bytes;

    const int thread = threadIdx.x, warp = thread / 32, g = thread % 32 / 4, c = thread % 4;
    const row_tile tile(op, blockIdx.y, gemm_rows);
    const int first_column = blockIdx.x * gemm_columns, columns = min(gemm_columns, op.columns - first_column);
    const int runs = op.width / block_weights / gemm_run_blocks;
    const unsigned first_block = runs * blockIdx.z / gridDim.z * gemm_run_blocks;
    const unsigned end_block = runs * (blockIdx.z + 1) / gridDim.z * gemm_run_blocks;

    // Each warp stages its own rows, a few whole runs with each instruction.
    constexpr int row_pieces = shape::run_bytes / shape::piece_bytes, rows_at_once = row_pieces <= 8 ? 4 : 1;
    const int piece = thread % (32 / rows_at_once), first_row = 32 * warp + thread % 32 / (32 / rows_at_once);
    const auto request_weights = [&](unsigned block) {
        const uint32_t to = shared_address(shared) + block / gemm_run_blocks % 2 * shape::weight_bytes +
                            first_row * shape::run_bytes + piece * shape::piece_bytes;
        const uint8_t *from =
            tile.weights + first_row * op.row_bytes() + block * block_bytes(Format) + piece * shape::piece_bytes;
        asm volatile("" : "+l"(from)); // or every row's address is kept in registers
#pragma unroll 8
        for (int row = 0; row < 32; row += rows_at_once, from += rows_at_once * op.row_bytes()) {
            if (piece < row_pieces && first_row + row < tile.rows) {
                copy_async<shape::piece_bytes>(to + row * shape::run_bytes, from);
            }
        }
    };
    const auto request_input = [&](unsigned block) {
        const uint32_t to = shared_address(inputs) + block % 2 * shape::input_bytes + thread * 16;
        const uint8_t *from =
            reinterpret_cast<const uint8_t *>(op.in + size_t(block) * op.columns + first_column) + thread * 16;
#pragma unroll
        for (int at = 0; at < shape::input_bytes; at += shape::threads * 16) {
            if (at + thread * 16 < columns * int(sizeof(activation_record))) {
                copy_async(to + at, from + at);
            }
        }
    };
    request_weights(first_block);
    request_input(first_block);
    commit_copies();

    const unpacker<Format> unpack(c);
    float sums[gemm_columns / 8][2][4] = {};
#pragma unroll 1
    for (unsigned block = first_block; block < end_block; block++) {
        // The next run of weights is in a group of its own, which gets two blocks' time to arrive from DRAM.
        const int in_run = block % gemm_run_blocks;
        if (in_run == 1) {
            await_copies<1>();
        } else {
            await_copies<0>();
        }
        __syncthreads();
        if (block + 1 < end_block) {
            request_input(block + 1);
        }
        commit_copies();
        if (in_run == 0) {
            if (block + gemm_run_blocks < end_block) {
                request_weights(block + gemm_run_blocks);
            }
            commit_copies();
        }

        const uint8_t *weights = shared + block / gemm_run_blocks % 2 * shape::weight_bytes +
                                 (32 * warp + g) * shape::run_bytes + in_run * block_bytes(Format);
        weight_quarter w[4];
#pragma unroll
        for (int set = 0; set < 4; set++) {
            w[set] = unpack(weights + set * 8 * shape::run_bytes);
        }
        // Rows and columns past the end read stale bytes; their sums are never stored.
        const auto *records = reinterpret_cast<const activation_record *>(inputs + block % 2 * shape::input_bytes);
        // The quants are loaded a set of columns ahead. The branch is what keeps them there: in straight code the
        // assembler moves each load down to its first use, and the mma waits for it.
        activation_quarter next = activation_quarter::of(records[g], c);
#pragma unroll
        for (int set = 0; set < gemm_columns / 8; set++) {
            if (set > 0 && 8 * set >= columns) {
                break;
            }
            const activation_quarter x = next;
            const activation_record *eight = records + 8 * set;
            if (set + 1 < gemm_columns / 8) {
                next = activation_quarter::of(eight[8 + g], c);
            }
            const auto scales = activation_scales::of(eight[2 * c], eight[2 * c + 1]);
            accumulate(sums[set][0], w, x, scales);
            accumulate(sums[set][1], w + 2, x, scales);
        }
    }

    const bool final = gridDim.z == 1;
    float *__restrict__ out = final ? op.out : slabs + size_t(blockIdx.z) * op.total_rows() * op.columns;
    const float *__restrict__ residual = final ? op.residual : nullptr;
#pragma unroll
    for (int set = 0; set < gemm_columns / 8; set++) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int column = 8 * set + 2 * c + i;
            const size_t at = tile.result(32 * warp + g, first_column + column);
#pragma unroll
            for (int rows = 0; rows < 4; rows++) {
                if (column < columns && 32 * warp + 8 * rows + g < tile.rows) {
                    const float sum = sums[set][rows / 2][rows % 2 * 2 + i];
                    out[at + 8 * rows] = fmaf(sum, dot_unit, residual ? __ldg(residual + at + 8 * rows) : 0.0f);
                }
            }
        }
    }
}

static __global__ void add_slabs_kernel(const float *slabs, int count, size_t floats, const float *residual,
                                        float *out) {
    const size_t at = (size_t(blockIdx.x) * blockDim.x + threadIdx.x) * 4;
    if (at < floats) {
        float4 sum = residual ? load4(residual + at) : float4{};
#pragma unroll 4
        for (int slab = 0; slab < count; slab++) {
            sum = fma4(load4(slabs + slab * floats + at), 1.0f, sum);
        }
        store4(out + at, sum);
    }
}

// With more than one slice, the number of results must be a multiple of four, and `slabs` must hold them all `slices`
// times.
template <weight_format Format>
void launch_gemm(const project_op &op, int slices, float *slabs, const launch_target &target) {
    using shape = gemm_tile<Format>;
    const dim3 grid(ceil_div(op.columns, gemm_columns), row_tile::count(op, gemm_rows), slices);
    launch<gemm_kernel<Format>>(target, grid, shape::threads, shape::shared_bytes, op, slabs);
    if (slices > 1) {
        const size_t floats = size_t(op.total_rows()) * op.columns;
        launch<add_slabs_kernel>(target, unsigned((floats + 1023) / 1024), 256, 0, slabs, slices, floats, op.residual,
                                 op.out);
    }
}

} // namespace ambient::cuda
