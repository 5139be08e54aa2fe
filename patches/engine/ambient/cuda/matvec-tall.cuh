// The ternary product for narrow batches, where the whole input fits in a thread block's registers. That holds for the
// matrices that read the residual stream, which are tall and have most of the weights.
//
// The input is read once, and whole rows stream past it, 16 at a time and in the order in which they lie. The sums are
// those of matvec.cuh, in the same order.
#pragma once

#include "ambient/cuda/fusion.cuh"
#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/prefix.cuh"
#include "ambient/cuda/rows.cuh"

namespace ambient::cuda {

constexpr int tall_rows = 16;

// For a width of `Chunks` chunks.
template <weight_format Format, int Columns, int Chunks> struct tall_shape {
    static constexpr const char *name = "tall";
    using sums = ternary_sums<Format, tall_rows / 8, Columns>;
    static constexpr int rows = tall_rows, columns = Columns, chunks = Chunks, resident = 1,
                         threads = 32 * chunk_blocks;
    static constexpr int block_size = block_bytes(Format), row_bytes = Chunks * chunk_blocks * block_size;
    // An odd number of 16-byte pieces puts eight rows in different banks.
    static constexpr int row_pieces = row_bytes / 16, row_stride = (row_pieces | 1) * 16;
    static constexpr int stage_pieces = tall_rows * row_pieces, stage_bytes = tall_rows * row_stride;

    struct alignas(16) fixed_part {
        float2 lifts[chunk_blocks][Chunks][Columns];
        float partial[2][Columns][chunk_blocks * tall_rows + (Columns == 4 ? 8 : 4)]; // of even and odd steps
    };
    static constexpr int stages = std::min((max_shared_bytes - int(sizeof(fixed_part))) / stage_bytes, 5);
    static constexpr int shared_bytes = stages * stage_bytes + sizeof(fixed_part);
    static constexpr bool may_fuse = Columns <= fewest_columns(Format);
    static constexpr int lead =
        std::min(may_fuse ? fused_lead_stages : 1, stages - 1); // stages asked for before the input
    static_assert(stages >= 2);

    static tiling deal(const project_op &op, int multiprocessors) {
        return tiling::in_one_wave<tall_shape>(op, multiprocessors, tall_rows);
    }

    static void start(const project_op &op, const tiling &dealt, void *, const product_duties &duties,
                      const launch_target &target);
};

inline bool is_tall(const project_op &op) {
    const int32_t *rows = op.stack.rows;
    return !op.residual && !op.chosen && (rows[0] | rows[1] | rows[2]) % tall_rows == 0;
}

template <typename Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::resident)
    tall_kernel(const __grid_constant__ project_op op, const row_split split,
                const __grid_constant__ product_duties duties) {
    constexpr int pieces_each = ceil_div(Shape::stage_pieces, Shape::threads),
                  ring_bytes = Shape::stages * Shape::stage_bytes;
    extern __shared__ __align__(16) uint8_t shared[];
    auto &fixed = *reinterpret_cast<typename Shape::fixed_part *>(shared + ring_bytes);
    __builtin_assume(threadIdx.x < Shape::threads);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const row_share share(op.stack, split, blockIdx.x);
    const int first_column = blockIdx.y * Shape::columns, columns = min(Shape::columns, op.columns - first_column);

    // The threads copy a stage in the order in which it lies. Where registers are short, each stays in one row instead,
    // so that its pieces' places follow from the first.
    constexpr bool stays_in_row = Shape::columns == 32 && pieces_each > 5;
    constexpr int step = stays_in_row ? Shape::threads / tall_rows : Shape::threads;
    const int first_piece = threadIdx.x / step * Shape::row_pieces + threadIdx.x % step;
    const int reach = (stays_in_row ? Shape::row_pieces : Shape::stage_pieces) - threadIdx.x % step;
    uint32_t pieces_to[pieces_each];
#pragma unroll
    for (int i = 0; i < pieces_each; i++) {
        const unsigned piece = first_piece + i * step;
        pieces_to[i] = stays_in_row && i > 0
                           ? pieces_to[0] + i * step * 16
                           : kept(shared_address(shared) + piece / Shape::row_pieces * Shape::row_stride +
                                  piece % Shape::row_pieces * 16);
    }
    const uint8_t *from = share.row(0, Shape::row_bytes) + first_piece * 16;
    int pieces_left = share.rows * Shape::row_pieces - first_piece;
    const auto request = [&](uint32_t stage) {
#pragma unroll
        for (int i = 0; i < pieces_each; i++) {
            copy_async_if(pieces_to[i] + stage, from + i * step * 16, min(pieces_left, reach) > i * step);
        }
        commit_copies();
        from += Shape::stage_pieces * 16, pieces_left -= Shape::stage_pieces;
    };

    // A load waits behind all the weights already asked for, so the input comes second. Columns past the batch's end
    // repeat the last, and are not stored.
    fused_input<Shape::may_fuse> fused(duties);
    const auto request_lead = [&] {
#pragma unroll
        for (int stage = 0; stage < Shape::lead; stage++) {
            request(stage * Shape::stage_bytes);
        }
    };
    fused.exists() ? fused.make(shared + ring_bytes - Shape::stage_bytes, request_lead) : request_lead();
    typename Shape::sums sums;
    typename Shape::sums::operands input[Shape::chunks];
    float2 lifts[Shape::chunks];
    const auto *records = static_cast<const activation_record *>(op.in) + warp * op.columns + first_column;
#pragma unroll
    for (int chunk = 0; chunk < Shape::chunks; chunk++, records += chunk_blocks * op.columns) {
        input[chunk] = sums.operands_of([&](int column) -> auto & { return records[min(column, columns - 1)]; });
        lifts[chunk] = lift_of(records[min(lane, columns - 1)]);
    }
    __syncthreads(); // or the assembler moves those loads behind these requests
#pragma unroll
    for (int stage = Shape::lead; stage < Shape::stages - 1; stage++) {
        request(stage * Shape::stage_bytes);
    }
#pragma unroll
    for (int chunk = 0; chunk < Shape::chunks; chunk++) {
        if (lane < Shape::columns) {
            fixed.lifts[warp][chunk][lane] = lifts[chunk];
        }
    }

    // A step's sums are added up during the next, so that one barrier serves both.
    constexpr int columns_at_once = Shape::threads / tall_rows;
    const int my_column = threadIdx.x / tall_rows, my_row = threadIdx.x % tall_rows;
    const uint32_t out = uint32_t(share.result(first_column + my_column, op.columns)) + my_row;
    const auto store = [&](int row) {
#pragma unroll
        for (int first = 0; first < Shape::columns; first += columns_at_once) {
            if (first + columns_at_once <= Shape::columns || first + my_column < Shape::columns) {
                const float *sums = fixed.partial[unsigned(row) / tall_rows % 2][first + my_column] + my_row;
                float sum = sums[0];
#pragma unroll
                for (int other = 1; other < chunk_blocks; other++) {
                    sum += sums[other * tall_rows];
                }
                store_if(op.out + (out + first * share.height + row), fmaf(sum, dot_unit, 0.0f),
                         first + my_column < columns && row >= 0);
            }
        }
    };
    uint32_t stage = 0, spent = ring_bytes - Shape::stage_bytes;
    __builtin_assume(share.rows > 0);
#pragma unroll 1
    for (int row = 0; row < share.rows; row += tall_rows) {
        await_copies<Shape::stages - 2>();
        __syncthreads();
        store(row - tall_rows);
        const uint8_t *blocks = shared + stage + lane / 4 * Shape::row_stride + warp * Shape::block_size;
#pragma unroll
        for (int chunk = 0; chunk < Shape::chunks; chunk++) {
            sums.add(blocks + chunk * chunk_blocks * Shape::block_size, 8 * Shape::row_stride, input[chunk],
                     [&](int column) { return fixed.lifts[warp][chunk][column]; });
        }
        request(spent);
        sums.for_each([&](int set, int eight, int column, float &sum) {
            fixed.partial[unsigned(row) / tall_rows % 2][eight + column][warp * tall_rows + 8 * set + lane / 4] = sum;
            sum = 0.0f;
        });
        spent = stage;
        stage = stage == ring_bytes - Shape::stage_bytes ? 0 : stage + Shape::stage_bytes;
    }
    if (blockIdx.y == 0) {
        duties.next.start(blockIdx.x, gridDim.x);
    }
    __syncthreads();
    store(share.rows - tall_rows);
    fused.leave();
}

template <weight_format Format, int Columns, int Chunks>
void tall_shape<Format, Columns, Chunks>::start(const project_op &op, const tiling &dealt, void *,
                                                const product_duties &duties, const launch_target &target) {
    launch<tall_kernel<tall_shape>>(target, dim3(dealt.split.count, dealt.column_tiles), threads, shared_bytes, op,
                                    dealt.split, duties);
}

} // namespace ambient::cuda
