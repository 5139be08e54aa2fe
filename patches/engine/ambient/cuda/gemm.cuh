// Ternary GEMM for wide batches, straight from the packed weights.
//
// Each warp unpacks its rows into registers, a block at a time, and runs them past all the tile's columns, so unpacked
// weights never touch shared memory. Where the tiles alone would leave multiprocessors idle, the width is split too.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/rows.cuh"
#include "ambient/cuda/ternary.cuh"

namespace ambient::cuda {

constexpr int gemm_run_blocks = 4; // weights are staged in runs, activations block by block

// Each of four warps takes four sets of eight rows, and looks for the end of its columns every `stride`.
template <weight_format Format> struct gemm_shape {
    static constexpr const char *name = "gemm";
    static constexpr weight_format format = Format;
    static constexpr int threads = 128, sets = 4, warp_rows = 8 * sets, rows = threads / 32 * warp_rows;
    static constexpr int columns = 64, stride = 16;
    static constexpr int run_bytes = gemm_run_blocks * block_bytes(Format);
    static constexpr int piece_bytes = run_bytes % 16 == 0 ? 16 : 8;
    static constexpr int weight_bytes = rows * run_bytes;
    static constexpr int input_bytes = columns * int(sizeof(activation_record));
    static constexpr int shared_bytes = weight_bytes + 2 * input_bytes;
    static constexpr int resident = blocks_on_rtx(threads, shared_bytes);

    // Chooses the slices too. Costs are in the time that one more thread block on a multiprocessor adds for one weight
    // block, fitted to measurements on the 27B's shapes.
    static tiling deal(const project_op &op, int multiprocessors) {
        tiling best = {row_split::in_shares_of(op.stack, rows), ceil_div(op.columns, columns)};
        const int tiles = best.blocks(), runs = op.width / block_weights / gemm_run_blocks;
        const double slab = double(op.total_rows()) * op.columns / multiprocessors / 1500;
        const auto cost = [&](int slices) {
            const double busiest = ceil_div(tiles * slices, multiprocessors) + 0.7;
            return busiest * (ceil_div(runs, slices) * gemm_run_blocks + 2) + (slices > 1 ? 4 + slices * slab : 0);
        };
        const size_t fitting = scratch_bytes / sizeof(float) / op.total_rows() / op.columns;
        const int most = op.total_rows() % 4 == 0 ? int(std::min<size_t>(std::min(runs, 8), fitting)) : 1;
        for (int slices = 2; slices <= most; slices++) {
            best.slices = cost(slices) < cost(best.slices) ? slices : best.slices;
        }
        return best;
    }

    static void start(const project_op &op, const tiling &dealt, void *scratch, const launch_target &target);
};

// A thread block's columns. They are dealt evenly, so that no thread block waits for a fuller one.
struct column_share {
    int first, count;

    __device__ __forceinline__ column_share(const project_op &op, int each)
        : first(blockIdx.x * each), count(min(each, op.columns - first)) {}
};

// Calls visit(sum, its place in `results`, whether it has one) for each of this lane's sums.
template <typename Shape, typename Float, typename Sums, typename Visit>
__device__ __forceinline__ void for_each_result(const project_op &op, const row_split &split, int columns_each,
                                                Float *results, Sums &sums, Visit visit) {
    const row_share tile(op.stack, split, blockIdx.y);
    const int row = threadIdx.x / 32 * Shape::warp_rows + threadIdx.x % 32 / 4;
    const column_share mine(op, columns_each);
    const int first_column = threadIdx.x % 4 * 2;
    results += tile.result(mine.first + first_column, op.columns) + row;
#pragma unroll
    for (int i = 0; i < Shape::columns / 4; i++) {
        const int column = i / 2 * 8 + i % 2, rows = first_column + column < mine.count ? tile.rows - row : 0;
#pragma unroll
        for (int set = 0; set < Shape::sets; set++) {
            visit(sums[i / 2][set / 2][set % 2 * 2 + i % 2], results + column * tile.height + 8 * set, 8 * set < rows);
        }
    }
}

// With gridDim.z > 1, slice z of the width goes to slab z of `slabs`; otherwise the results are final.
template <typename Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::resident)
    gemm_kernel(const __grid_constant__ project_op op, const row_split split, int columns_each, float *slabs) {
    constexpr int column_sets = Shape::columns / 8, weight_block = block_bytes(Shape::format);
    extern __shared__ __align__(16) uint8_t shared[];
    uint8_t *const inputs = shared + Shape::weight_bytes;

    const int thread = threadIdx.x, my_rows = thread / 32 * Shape::warp_rows, g = thread % 32 / 4, c = thread % 4;
    const row_share tile(op.stack, split, blockIdx.y);
    const auto [first_column, columns] = column_share(op, columns_each);
    const int runs = op.width / block_weights / gemm_run_blocks;
    const unsigned first_block = runs * blockIdx.z / gridDim.z * gemm_run_blocks;
    const unsigned end_block = runs * (blockIdx.z + 1) / gridDim.z * gemm_run_blocks;

    // Each warp stages its own rows, a few whole runs with each instruction. One stage is enough, and lets a further
    // thread block in: a run's last block is in registers while the next run arrives.
    constexpr int row_pieces = Shape::run_bytes / Shape::piece_bytes, rows_at_once = row_pieces <= 8 ? 4 : 1;
    const int piece = thread % (32 / rows_at_once), first_row = my_rows + thread % 32 / (32 / rows_at_once);
    const int rows_left = kept(piece < row_pieces ? tile.rows - first_row : 0), row_bytes = runs * Shape::run_bytes;
    const uint8_t *weights_from = tile.row(first_row, row_bytes) + piece * Shape::piece_bytes;
    const uint32_t weights_to =
        kept(shared_address(shared) + first_row * Shape::run_bytes + piece * Shape::piece_bytes);
    const auto request_weights = [&](unsigned block) {
        const uint8_t *from = advanced(weights_from, block, weight_block);
        const int left = kept(rows_left); // or every row's test is kept in a register
#pragma unroll 8
        for (int row = 0; row < Shape::warp_rows; row += rows_at_once, from += rows_at_once * row_bytes) {
            copy_async_if<Shape::piece_bytes, 256>(weights_to + row * Shape::run_bytes, from, row < left);
        }
    };
    const int input_left = kept(columns * int(sizeof(activation_record)) - thread * 16);
    const uint8_t *input_from =
        static_cast<const uint8_t *>(op.in) + first_column * sizeof(activation_record) + thread * 16;
    const uint32_t input_to = kept(shared_address(inputs) + thread * 16);
    const auto request_input = [&](unsigned block) {
        const uint32_t to = input_to + block % 2 * Shape::input_bytes;
        const uint8_t *from = advanced(input_from, block, op.columns * sizeof(activation_record));
#pragma unroll
        for (int at = 0; at < Shape::input_bytes; at += Shape::threads * 16) {
            copy_async_if(to + at, from + at, at < input_left);
        }
    };
    request_weights(first_block);
    request_input(first_block);

    const unpacker<Shape::format> unpack(c);
    float sums[column_sets][Shape::sets / 2][4] = {};
    // The sums start from the residual: at the end, nothing would hide the wait for it.
    if (op.residual && gridDim.z == 1) {
        for_each_result<Shape>(
            op, split, columns_each, op.residual, sums,
            [](float &sum, const float *at, bool exists) { sum = load_if(at, exists) * (1 / dot_unit); });
    }
#pragma unroll 1
    for (unsigned block = first_block; block < end_block; block++) {
        commit_copies();
        await_copies<0>();
        __syncthreads();
        if (block + 1 < end_block) {
            request_input(block + 1);
        }
        const int in_run = block % gemm_run_blocks;
        quarter_of<Shape::format> w[Shape::sets];
#pragma unroll
        for (int set = 0; set < Shape::sets; set++) {
            w[set] = unpack(shared + (my_rows + 8 * set + g) * Shape::run_bytes + in_run * weight_block);
        }
        // Rows and columns past the end read stale bytes; their sums are never stored.
        const auto *records = reinterpret_cast<const activation_record *>(inputs + block % 2 * Shape::input_bytes);
        // The quants are loaded a set of columns ahead. The branches are what keeps them there: in straight code the
        // assembler moves each load down to its first use, and the mma waits for it.
        activation_quarter next = activation_quarter::now(records[g], c);
        __syncwarp();
        if (in_run == gemm_run_blocks - 1 && block + 1 < end_block) {
            request_weights(block + 1);
        }
#pragma unroll
        for (int eight = 0; eight < column_sets; eight++) {
            if (eight > 0 && 8 * eight % Shape::stride == 0 && 8 * eight >= columns) {
                break;
            }
            const activation_quarter x = next;
            const activation_record *mine = records + 8 * eight;
            if (eight + 1 < column_sets) {
                next = activation_quarter::now(mine[8 + g], c);
            }
            const activation_scales scales = {{lift_of(mine[2 * c]), lift_of(mine[2 * c + 1])}};
#pragma unroll
            for (int set = 0; set < Shape::sets; set += 2) {
                accumulate(sums[eight][set / 2], w + set, x, scales);
            }
        }
    }

    float *out = gridDim.z == 1 ? op.out : slabs + size_t(blockIdx.z) * op.total_rows() * op.columns;
    for_each_result<Shape>(op, split, columns_each, out, sums,
                           [](float &sum, float *at, bool exists) { store_if(at, sum * dot_unit, exists); });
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

template <weight_format Format>
void gemm_shape<Format>::start(const project_op &op, const tiling &dealt, void *scratch, const launch_target &target) {
    float *slabs = static_cast<float *>(scratch);
    const dim3 grid(dealt.column_tiles, dealt.split.count, dealt.slices);
    const int columns_each = ceil_div(op.columns, dealt.column_tiles * stride) * stride;
    launch<gemm_kernel<gemm_shape>>(target, grid, threads, shared_bytes, op, dealt.split, columns_each, slabs);
    if (dealt.slices > 1) {
        const size_t floats = size_t(op.total_rows()) * op.columns;
        launch<add_slabs_kernel>(target, unsigned((floats + 1023) / 1024), 256, 0, slabs, dealt.slices, floats,
                                 op.residual, op.out);
    }
}

} // namespace ambient::cuda
