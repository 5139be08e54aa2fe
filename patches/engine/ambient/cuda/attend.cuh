// Attention for narrow batches. A thread block streams its tiles of one key head past 24 or 48 columns, each of which
// is one query head of one token.
//
// Each value of the cache is read from shared memory and widened once, in a register: for the scores the warps share a
// tile's keys and dimensions, for the softmax the columns, and for the results the dimensions.
//
// Tiles are dealt to the parts in turn and masked keys add exact zeros, so neither the batch's width nor the cache's
// padding changes a bit.
#pragma once

#include "ambient/cuda/attend-wide.cuh"

namespace ambient::cuda {

constexpr int attend_warps = attention_head / cache_block;

// A tile of keys or values, as the cache holds it.
template <cache_format Format> struct packed_tile {
    // An odd number of 16-byte pieces puts eight rows in different banks.
    static constexpr int pieces = head_bytes(Format) / 16, row_stride = (pieces | 1) * 16;
    static constexpr int bytes = attention_tile * row_stride;

    // Eight threads copy a row, and `head` is theirs.
    __device__ __forceinline__ static void request(uint32_t to, const uint8_t *cache, uint32_t head, bool exists) {
        const int first = threadIdx.x % 8;
        const uint8_t *from = advanced(cache + first * 16, head_bytes(Format), head);
        to += threadIdx.x / 8 * row_stride + first * 16;
#pragma unroll
        for (int piece = 0; piece < pieces; piece += 8) {
            copy_async_if(to + piece * 16, from + piece * 16, exists && first + piece < pieces);
        }
    }

    // A block has eight quads, each of two pairs of neighbouring dimensions.
    __device__ __forceinline__ static int dimension_of(int quad, int pair) {
        return Format == cache_format::q4_0 ? 2 * quad + 16 * pair : 4 * quad + 2 * pair;
    }

    // As F16.
    __device__ __forceinline__ static uint2 quad_of(const uint8_t *tile, int key, int block, int quad) {
        const uint8_t *from = tile + key * row_stride + block * block_bytes(Format);
        if constexpr (Format == cache_format::f16) {
            return reinterpret_cast<const uint2 *>(from)[quad];
        } else {
            const uint16_t *words = reinterpret_cast<const uint16_t *>(from);
            const uint32_t scale = __byte_perm(words[0], 0, 0x1010);
            const auto spread = [&](int word) { return __byte_perm(words[1 + word], 0, 0x4140); };
            if constexpr (Format == cache_format::q8_0) {
                return {scaled_levels(spread(2 * quad) ^ 0x64806480, 1024 + 128, scale),
                        scaled_levels(spread(2 * quad + 1) ^ 0x64806480, 1024 + 128, scale)};
            } else {
                return {scaled_levels((spread(quad) & 0x000f000f) | 0x64006400, 1024 + 8, scale),
                        scaled_levels((spread(quad) & 0x00f000f0) | 0x54005400, 64 + 8, scale)};
            }
        }
    }
};

// A stage holds a tile's keys and the values of the tile before, so that all of it is spent at once.
template <cache_format Keys, cache_format Values, int Eights> struct attend_shape {
    using keys = packed_tile<Keys>;
    using values = packed_tile<Values>;
    static constexpr int eights = Eights, columns = 8 * Eights, quarters = attend_warps / 2;

    // The padding keeps every access free of bank conflicts.
    struct alignas(16) exchange {
        float scores[quarters][columns][attention_tile + 4];
        __half weights[columns][attention_tile + 8];
        float shrinks[columns];
    };

    static constexpr int stage_bytes = keys::bytes + values::bytes;
    static constexpr int stages = std::min((max_shared_bytes - int(sizeof(exchange))) / stage_bytes, 4);
    static constexpr int shared_bytes = sizeof(exchange) + stages * stage_bytes;
    static_assert(stages >= 2);
};

// What is added to the score of a key for a run's token.
__device__ __forceinline__ float key_bias(const attend_op &op, const token_run &run, int in_run, int key) {
    if (op.runs) {
        return key <= run.earlier + in_run ? 0.0f : -INFINITY;
    }
    return __half2float(__ushort_as_half(op.mask[size_t(run.first + in_run) * op.keys + key]));
}

// In one instruction: with a negative number's other bits inverted, floats are ordered like integers.
__device__ __forceinline__ float warp_max(float value) {
    const auto ordered = [](int bits) { return bits ^ (bits >> 31 & INT32_MAX); };
    return __int_as_float(ordered(__reduce_max_sync(whole_warp, ordered(__float_as_int(value)))));
}

// What the host can work out, since a short context leaves the kernel all latency and a division takes long.
struct attend_groups {
    int heads;        // for each key head
    uint32_t inverse; // 2^16 / heads, rounded up
};

template <typename Shape>
__global__ void __launch_bounds__(32 * attend_warps, 1) attend_kernel(const attend_op op, const attend_groups groups) {
    using keys = typename Shape::keys;
    using values = typename Shape::values;
    constexpr int eights = Shape::eights;
    extern __shared__ __align__(16) uint8_t shared[];
    auto &between = *reinterpret_cast<typename Shape::exchange *>(shared + Shape::stages * Shape::stage_bytes);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, c = lane % 4;
    const int group = groups.heads, part = blockIdx.y, column_tile = blockIdx.x / unsigned(op.kv_heads);
    const int kv_head = blockIdx.x - column_tile * op.kv_heads, first_column = column_tile * Shape::columns;
    const token_run run = op.run(blockIdx.z);
    const tile_walk walk = op.narrow_walk(run, part);

    // Columns past the end repeat the last, and are not stored.
    const int columns = run.count * group - first_column;
    const auto in_run = [&](int column) { return uint32_t(first_column + min(column, columns - 1)); };
    const auto token_of = [&](int column) { return int(in_run(column) * groups.inverse >> 16); };
    const auto head_of = [&](int column) {
        return uint32_t(run.first * op.heads + kv_head * group + token_of(column) * (op.heads - group) +
                        in_run(column));
    };
    if (walk.count == 0 || columns <= 0) {
        if (int(threadIdx.x) < min(columns, Shape::columns)) {
            store4(&op.out[head_of(threadIdx.x) * op.parts + part].peak, {-INFINITY, 0.0f, 0.0f, 0.0f});
        }
        return;
    }

    const uint32_t first_head = kept(uint32_t(op.head_at(run.stream, threadIdx.x / 8, kv_head)));
    const auto request = [&](int index, uint32_t stage) {
        const uint32_t to = shared_address(shared) + stage;
        keys::request(to, op.k_cache, first_head + walk.first_key(index) * op.kv_heads, index < walk.count);
        values::request(to + keys::bytes, op.v_cache, first_head + walk.first_key(index - 1) * op.kv_heads,
                        index > 0 && index <= walk.count);
        commit_copies();
    };
    request(0, 0);

    // For the scores, a warp has 16 keys and two blocks of dimensions.
    const int first_key = warp % 2 * 16 + g, first_block = warp / 2 * 2;
    uint32_t query[eights][4][2];
#pragma unroll
    for (int n = 0; n < eights; n++) {
        const float *q = op.q + head_of(8 * n + g) * attention_head + first_block * cache_block;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int dimension = i / 4 * cache_block + keys::dimension_of(c + i / 2 % 2 * 4, i % 2);
            const float2 pair = *reinterpret_cast<const float2 *>(q + dimension);
            query[n][i / 2][i % 2] = pack_f16(pair.x * op.scale, pair.y * op.scale);
        }
    }
#pragma unroll
    for (int index = 1; index < Shape::stages; index++) {
        request(index, index * Shape::stage_bytes);
    }

    // For the softmax, a warp has `eights` columns and a lane one key.
    float peak[eights], total[eights] = {};
    int tokens[eights];
#pragma unroll
    for (int j = 0; j < eights; j++) {
        peak[j] = -INFINITY;
        tokens[j] = token_of(warp * eights + j);
    }

    // For the results, a warp has one block of dimensions and a lane one quad of it. Index i of four is column
    // 2 * c + i % 2 of eight, and dimension i / 2 of a pair.
    float results[2][eights][4] = {};
    uint32_t by_key[2][2][4], by_dimension[4][4]; // a tile's values and keys
    const auto widen_values = [&](const uint8_t *tile) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int eight = 0; eight < 2; eight++) {
                const uint2 even = values::quad_of(tile, 16 * half + 8 * eight + 2 * c, warp, g);
                const uint2 odd = values::quad_of(tile, 16 * half + 8 * eight + 2 * c + 1, warp, g);
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    by_key[half][i / 2][2 * eight + i % 2] =
                        __byte_perm(i / 2 ? even.y : even.x, i / 2 ? odd.y : odd.x, i % 2 ? 0x7632 : 0x5410);
                }
            }
        }
    };
    const auto widen_keys = [&](const uint8_t *tile) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int step = i / 2;
            const uint2 quad = keys::quad_of(tile, first_key + i % 2 * 8, first_block + step / 2, c + step % 2 * 4);
            by_dimension[step][i % 2] = quad.x;
            by_dimension[step][2 + i % 2] = quad.y;
        }
    };
    const auto add_values = [&] {
#pragma unroll
        for (int n = 0; n < eights; n++) {
            uint32_t weights[4];
            load_matrices(weights, shared_address(&between.weights[8 * n + lane % 8][lane / 8 * 8]));
            const float2 shrink = *reinterpret_cast<const float2 *>(between.shrinks + 8 * n + 2 * c);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                results[i / 4][n][i % 4] *= i % 2 ? shrink.y : shrink.x;
            }
#pragma unroll
            for (int i = 0; i < 4; i++) {
                mma_f16(results[i % 2][n], by_key[i / 2][i % 2], {weights[i / 2 * 2], weights[i / 2 * 2 + 1]});
            }
        }
    };
    const auto score = [&](auto meanwhile) {
        float scores[eights][4] = {};
#pragma unroll
        for (int i = 0; i < 4 * eights; i++) {
            mma_f16(scores[i % eights], by_dimension[i / eights], query[i % eights][i / eights]);
        }
        meanwhile();
#pragma unroll
        for (int i = 0; i < 4 * eights; i++) {
            between.scores[warp / 2][i / 4 * 8 + 2 * c + i % 2][first_key + i % 4 / 2 * 8] = scores[i / 4][i % 4];
        }
    };
    const auto weigh = [&](float *scores, uint32_t stage) {
#pragma unroll
        for (int i = 0; i < eights * Shape::quarters; i++) {
            scores[i % eights] += between.scores[i / eights][warp * eights + i % eights][lane];
        }
        // The widening fills the waits of the softmax, which is one long chain.
        widen_keys(shared + stage); // stale bytes after the last tile, whose scores are unused
        widen_values(shared + stage + keys::bytes);
        float own_shrink = 0;
#pragma unroll
        for (int j = 0; j < eights; j++) {
            const float highest = fmaxf(peak[j], warp_max(scores[j])), origin = highest == -INFINITY ? 0.0f : highest;
            const float shrink = highest == peak[j] ? 1.0f : __expf(peak[j] - origin);
            const float weight = __expf(scores[j] - origin);
            peak[j] = highest;
            total[j] = fmaf(total[j], shrink, weight);
            between.weights[warp * eights + j][lane] = __float2half_rn(weight);
            own_shrink = lane == j ? shrink : own_shrink;
        }
        if (lane < eights) {
            between.shrinks[warp * eights + lane] = own_shrink;
        }
    };

    await_copies<Shape::stages - 1>();
    __syncthreads();
    widen_keys(shared);
    __syncthreads();
    score([&] { request(Shape::stages, 0); });
    uint32_t stage = 0;
#pragma unroll 1
    for (int index = 0; index < walk.count; index++) {
        float scores[eights];
#pragma unroll
        for (int j = 0; j < eights; j++) {
            scores[j] = key_bias(op, run, tokens[j], walk.first_key(index) + lane);
        }
        stage = stage == (Shape::stages - 1) * Shape::stage_bytes ? 0 : stage + Shape::stage_bytes;
        await_copies<Shape::stages - 1>();
        __syncthreads();
        weigh(scores, stage);
        __syncthreads();
        score([&] {
            add_values();
            request(index + 1 + Shape::stages, stage);
        });
    }

#pragma unroll
    for (int n = 0; n < eights; n++) {
        const float sum = lane_sum(total[n]);
        if (lane == 0 && warp * eights + n < columns) {
            store4(&op.out[head_of(warp * eights + n) * op.parts + part].peak, {peak[n], sum, 0.0f, 0.0f});
        }
#pragma unroll
        for (int j = 0; j < 2; j++) {
            if (8 * n + 2 * c + j < columns) {
                float *out = op.out[head_of(8 * n + 2 * c + j) * op.parts + part].values + warp * cache_block;
#pragma unroll
                for (int pair = 0; pair < 2; pair++) {
                    *reinterpret_cast<float2 *>(out + values::dimension_of(g, pair)) = {results[pair][n][j],
                                                                                        results[pair][n][2 + j]};
                }
            }
        }
    }
}

template <typename Shape> void launch_narrow(const attend_op &op, const launch_target &target) {
    const int group = op.heads / op.kv_heads;
    const dim3 grid(op.kv_heads * ceil_div(op.tokens * group, Shape::columns), op.parts, op.streams);
    launch<attend_kernel<Shape>>(target, grid, 32 * attend_warps, Shape::shared_bytes, op,
                                 attend_groups{group, uint32_t(ceil_div(1 << 16, group))});
}

template <cache_format Keys, cache_format Values> void launch_attend(const attend_op &op, const launch_target &target) {
    const int columns = op.tokens * op.heads / op.kv_heads;
    if (op.tokens > narrow_columns) {
        const dim3 grid(op.kv_heads * ceil_div(columns, attend_op::wide_rows), op.parts, op.streams);
        launch<attend_wide_kernel<Keys, Values>>(target, grid, 32 * wide_warps, cache_tiles<Keys, Values>::shared_bytes,
                                                 op);
    } else if (columns > 24) {
        launch_narrow<attend_shape<Keys, Values, 6>>(op, target);
    } else {
        launch_narrow<attend_shape<Keys, Values, 3>>(op, target);
    }
}

// Calls `use` with the format as a type's constant.
template <typename Use> void with_cache_format(cache_format format, Use use) {
    format == cache_format::f16    ? use(std::integral_constant<cache_format, cache_format::f16>())
    : format == cache_format::q8_0 ? use(std::integral_constant<cache_format, cache_format::q8_0>())
                                   : use(std::integral_constant<cache_format, cache_format::q4_0>());
}

inline void run(const attend_op &op, const launch_target &target) {
    with_cache_format(op.formats.keys, [&](auto keys) {
        with_cache_format(op.formats.values, [&](auto values) {
            launch_attend<decltype(keys)::value, decltype(values)::value>(op, target);
        });
    });
}

} // namespace ambient::cuda
