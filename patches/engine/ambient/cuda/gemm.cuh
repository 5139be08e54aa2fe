// Ternary GEMM for wide batches, straight from the packed weights.
//
// Each warp unpacks its rows into registers, a block at a time, and runs them past all the tile's columns, so unpacked
// weights never touch shared memory. The tiles of the last wave would leave multiprocessors idle, so their
// width is split too.
#pragma once

#include "ambient/cuda/fusion.cuh"
#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/rows.cuh"
#include "ambient/cuda/ternary.cuh"

namespace ambient::cuda {

constexpr int gemm_run_blocks = 4; // weights are staged in runs, activations block by block

// Each of four warps takes four sets of eight rows, and looks for the end of its columns every `stride`.
template <weight_format Format, int Columns> struct gemm_shape {
    static constexpr const char *name = "gemm";
    static constexpr weight_format format = Format;
    static constexpr int threads = 128, sets = 4, warp_rows = 8 * sets, rows = threads / 32 * warp_rows;
    static constexpr int columns = Columns, stride = 16;
    static constexpr int run_bytes = gemm_run_blocks * block_bytes(Format);
    static constexpr int piece_bytes = run_bytes % 16 == 0 ? 16 : 8;
    static constexpr int weight_bytes = rows * run_bytes;
    static constexpr int input_bytes = columns * int(sizeof(activation_record));
    static constexpr int shared_bytes = weight_bytes + 2 * input_bytes;
    static constexpr int resident = blocks_on_rtx(threads, shared_bytes);

    static constexpr int slab_floats = rows * columns;

    // Slices fill the last wave, if each keeps enough work to pay for its slab.
    static tiling deal(const project_op &op, int multiprocessors) {
        constexpr int fewest_runs = 2;
        tiling dealt = {row_split::in_shares_of(op.stack, rows), ceil_div(op.columns, columns)};
        const int tiles = dealt.tiles(), wave = multiprocessors * resident, left = tiles % wave;
        const int runs = op.width / block_weights / gemm_run_blocks;
        const int slabs = std::min<size_t>(wave, scratch_bytes / sizeof(float) / slab_floats);
        dealt.slices = left == 0 ? 1 : std::max(std::min(slabs / left, runs / fewest_runs), 1);
        dealt.sliced_tiles = dealt.slices > 1 ? left : 0;
        return dealt;
    }

    static void start(const project_op &op, const tiling &dealt, void *scratch, const product_duties &,
                      const launch_target &target);
};

struct gemm_plan {
    tiling dealt;
    int whole_tiles; // the first ones, which are not sliced
    int columns_each;
    float *slabs; // [sliced tile][slice][column][row]
};

// A tile's rows and columns. The columns are dealt evenly, so that no thread block waits for a fuller one.
struct gemm_tile : row_share {
    int first_column, columns;

    __device__ __forceinline__ gemm_tile(const project_op &op, const gemm_plan &plan, unsigned index)
        : row_share(op.stack, plan.dealt.split, index / plan.dealt.column_tiles),
          first_column(index % plan.dealt.column_tiles * plan.columns_each),
          columns(min(plan.columns_each, op.columns - first_column)) {}
};

// Calls visit(sum, its place, whether it has one) for each of this lane's sums. `results` is the tile's first.
template <typename Shape, typename Float, typename Sums, typename Visit>
__device__ __forceinline__ void for_each_result(const gemm_tile &tile, Float *results, int height, Sums &sums,
                                                Visit visit) {
    const int row = threadIdx.x / 32 * Shape::warp_rows + threadIdx.x % 32 / 4, first_column = threadIdx.x % 4 * 2;
    results += first_column * height + row;
#pragma unroll
    for (int i = 0; i < Shape::columns / 4; i++) {
        const int column = i / 2 * 8 + i % 2, rows = first_column + column < tile.columns ? tile.rows - row : 0;
#pragma unroll
        for (int set = 0; set < Shape::sets; set++) {
            visit(sums[i / 2][set / 2][set % 2 * 2 + i % 2], results + column * height + 8 * set, 8 * set < rows);
        }
    }
}

// The thread blocks after the whole tiles' each take a slice of the width, and write it to a slab.
template <typename Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::resident)
    gemm_kernel(const __grid_constant__ project_op op, const __grid_constant__ gemm_plan plan) {
    constexpr int column_sets = Shape::columns / 8, weight_block = block_bytes(Shape::format);
    extern __shared__ __align__(16) uint8_t shared[];
    uint8_t *const inputs = shared + Shape::weight_bytes;

    const int thread = threadIdx.x, my_rows = thread / 32 * Shape::warp_rows, g = thread % 32 / 4, c = thread % 4;
    const int slab = int(blockIdx.x) - plan.whole_tiles;
    const unsigned slices = slab < 0 ? 1 : plan.dealt.slices, slice = slab < 0 ? 0 : slab % slices;
    const auto own_tile = [&] {
        const int index = kept(blockIdx.x), past = index - plan.whole_tiles; // or it takes registers in the loop
        return gemm_tile(op, plan, past < 0 ? index : plan.whole_tiles + past / plan.dealt.slices);
    };
    const gemm_tile tile = own_tile();
    const int first_column = tile.first_column, columns = tile.columns;
    const int runs = op.width / block_weights / gemm_run_blocks;
    const unsigned first_block = runs * slice / slices * gemm_run_blocks;
    const unsigned end_block = runs * (slice + 1) / slices * gemm_run_blocks;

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
    if (op.residual && slab < 0) {
        for_each_result<Shape>(
            tile, op.residual + tile.result(first_column, op.columns), tile.height, sums,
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

    const gemm_tile done = own_tile();
    float *out =
        slab < 0 ? op.out + done.result(done.first_column, op.columns) : plan.slabs + slab * Shape::slab_floats;
    for_each_result<Shape>(done, out, slab < 0 ? done.height : Shape::rows, sums,
                           [](float &sum, float *at, bool exists) { store_if(at, sum * dot_unit, exists); });
}

constexpr int slab_columns_at_once = 4;

template <typename Shape>
__global__ void __launch_bounds__(Shape::rows)
    add_slabs_kernel(const __grid_constant__ project_op op, const __grid_constant__ gemm_plan plan) {
    const gemm_tile tile(op, plan, plan.whole_tiles + blockIdx.x);
    const int first = blockIdx.y * slab_columns_at_once, columns = threadIdx.x < tile.rows ? tile.columns - first : 0;
    const size_t result = tile.result(tile.first_column + first, op.columns) + threadIdx.x;
    const float *from =
        plan.slabs + blockIdx.x * plan.dealt.slices * Shape::slab_floats + first * Shape::rows + threadIdx.x;
    float sums[slab_columns_at_once];
#pragma unroll
    for (int i = 0; i < slab_columns_at_once; i++) {
        sums[i] = load_if(op.residual + result + i * tile.height, op.residual && i < columns);
    }
#pragma unroll 6
    for (int slice = 0; slice < plan.dealt.slices; slice++) {
#pragma unroll
        for (int i = 0; i < slab_columns_at_once; i++) {
            sums[i] += load_if(from + slice * Shape::slab_floats + i * Shape::rows, i < columns);
        }
    }
#pragma unroll
    for (int i = 0; i < slab_columns_at_once; i++) {
        store_if(op.out + result + i * tile.height, sums[i], i < columns);
    }
}

template <weight_format Format, int Columns>
void gemm_shape<Format, Columns>::start(const project_op &op, const tiling &dealt, void *scratch,
                                        const product_duties &, const launch_target &target) {
    const gemm_plan plan = {dealt, dealt.tiles() - dealt.sliced_tiles,
                            ceil_div(op.columns, dealt.column_tiles * stride) * stride, static_cast<float *>(scratch)};
    launch<gemm_kernel<gemm_shape>>(target, dealt.blocks(), threads, shared_bytes, op, plan);
    if (dealt.sliced_tiles > 0) {
        const dim3 grid(dealt.sliced_tiles, ceil_div(std::min(plan.columns_each, op.columns), slab_columns_at_once));
        launch<add_slabs_kernel<gemm_shape>>(target, grid, rows, 0, op, plan);
    }
}

} // namespace ambient::cuda
