// Brings a thread block's tiles of keys and values into shared memory as F16, whatever the cache holds.
//
// A quantised tile is copied as it is, and widened once for all warps while they work on the tile before it. So the
// card's memory sees only the small form, and no F16 copy of the cache exists.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int wide_row_bytes = head_bytes(cache_format::f16), wide_tile_bytes = attention_tile * wide_row_bytes;

// Where a 16-byte piece of a row is staged. Padding the rows instead would not fit three stages.
__device__ __forceinline__ int swizzled(int row, int piece) { return row * wide_row_bytes + (piece ^ row % 8) * 16; }

// Two levels that lie in the mantissas of `biased`, times their scale.
__device__ __forceinline__ uint32_t scaled_levels(uint32_t biased, float bias, uint32_t scale) {
    const auto halves = [](const uint32_t &bits) { return *reinterpret_cast<const __half2 *>(&bits); };
    const __half2 result = __hmul2(__hsub2(halves(biased), __float2half2_rn(bias)), halves(scale));
    return *reinterpret_cast<const uint32_t *>(&result);
}

// Two blocks, since that is the least that lies in whole words. `store(piece, its eight values)`.
template <cache_format Format, typename Store>
__device__ __forceinline__ void widen_blocks(const uint32_t *packed, Store store) {
    constexpr int each = block_bytes(Format) / 2; // in pairs of bytes
#pragma unroll
    for (int block = 0; block < 2; block++) {
        uint32_t words[each / 2 + 1];
#pragma unroll
        for (int i = 0; i <= each / 2; i++) {
            words[i] = packed[block * (each / 2) + i];
        }
        const uint32_t scale = __byte_perm(words[0], 0, block ? 0x3232 : 0x1010);
        const auto levels = [&](int pair) {
            const bool is_q8 = Format == cache_format::q8_0;
            const int at = block + 1 + (is_q8 ? pair : pair % 8), spread = at % 2 ? 0x4342 : 0x4140;
            if (is_q8) {
                return scaled_levels(__byte_perm(words[at / 2] ^ 0x80808080, 0x64, spread), 1024 + 128, scale);
            }
            const uint32_t both = __byte_perm(words[at / 2], 0, spread);
            return pair < 8 ? scaled_levels((both & 0x000f000f) | 0x64006400, 1024 + 8, scale)
                            : scaled_levels((both & 0x00f000f0) | 0x54005400, 64 + 8, scale);
        };
#pragma unroll
        for (int piece = 0; piece < 4; piece++) {
            store(4 * block + piece,
                  uint4{levels(4 * piece), levels(4 * piece + 1), levels(4 * piece + 2), levels(4 * piece + 3)});
        }
    }
}

// The last `Movers` of the block's `Warps` do the work. A staged tile is its keys, then its values.
template <cache_format Keys, cache_format Values, int Warps, int Movers> class cache_tiles {
    static constexpr bool is_packed = Keys != cache_format::f16;
    static constexpr int keys_bytes = attention_tile * head_bytes(Keys);
    static constexpr int stage_bytes = keys_bytes + attention_tile * head_bytes(Values);
    static constexpr int widened_bytes = is_packed ? 4 * wide_tile_bytes : 0;
    static constexpr int stages = (max_shared_bytes - widened_bytes) / stage_bytes;

  public:
    static constexpr int shared_bytes = widened_bytes + stages * stage_bytes;

    __device__ __forceinline__ cache_tiles(const attend_op &op, uint8_t *shared, int stream, int kv_head,
                                           tile_walk walk)
        : op(op), shared(shared), walk(walk), mover(int(threadIdx.x) - 32 * (Warps - Movers)),
          first_head(uint32_t(op.head_at(stream, mover / row_lanes, kv_head))) {
        for (int index = 0; index < stages - !is_packed; index++) {
            request(index);
        }
        if constexpr (is_packed) {
            await_copies<stages - 1>();
            __syncthreads();
            widen_keys(0);
        }
    }

    // All threads call it for each index in turn. The tile before is then gone.
    // Warps that share a scheduler widen on either side of the barrier, so that one computes while the other widens.
    __device__ __forceinline__ uint32_t stage(int index) const {
        if constexpr (is_packed) {
            if (mover >= 32 * Movers - 128) {
                widen<Values>(index, keys_bytes, wide_tile_bytes);
            }
        }
        await_copies<stages - 2>();
        __syncthreads();
        request(index + stages - !is_packed);
        if constexpr (is_packed) {
            widen_keys(index + 1);
        }
        return shared_address(shared) + index % (is_packed ? 2 : stages) * 2 * wide_tile_bytes;
    }

  private:
    static constexpr int row_lanes = is_packed ? Movers : 32; // that copy one row

    const attend_op &op;
    uint8_t *const shared;
    const tile_walk walk;
    const int mover;
    const uint32_t first_head; // that this thread would copy from the cache's first tile

    template <cache_format Format>
    __device__ __forceinline__ void copy_tile(uint32_t to, const uint8_t *cache, int first_key) const {
        constexpr int bytes = head_bytes(Format);
        const int row = kept(mover) / row_lanes, first = kept(mover) % row_lanes * 16;
        const uint8_t *from = advanced(cache + first, bytes, first_head + first_key * op.kv_heads);
        if constexpr (is_packed) {
#pragma unroll
            for (int at = 0; at < bytes; at += row_lanes * 16) {
                copy_async_if(to + row * bytes + first + at, from + at, first + at < bytes);
            }
        } else {
#pragma unroll
            for (int r = 0; r < attention_tile; r += Movers) {
                copy_async(to + swizzled(row + r % 8, first / 16) + r / 8 * 8 * bytes,
                           advanced(from, r * bytes, op.kv_heads));
            }
        }
    }

    __device__ __forceinline__ void request(int index) const {
        if (index < walk.count && mover >= 0) {
            const uint32_t to = shared_address(shared) + widened_bytes + index % stages * stage_bytes;
            copy_tile<Keys>(to, op.k_cache, walk.first_key(index));
            copy_tile<Values>(to + keys_bytes, op.v_cache, walk.first_key(index));
        }
        commit_copies();
    }

    // Eight lanes take eight rows, which keeps both their reads and their writes free of bank conflicts.
    template <cache_format Format>
    __device__ __forceinline__ void widen(int index, int packed_at, int widened_at) const {
        static_assert(Movers == 4 || Movers == 8);
        const uint8_t *from = shared + widened_bytes + index % stages * stage_bytes + packed_at;
        uint8_t *to = shared + index % 2 * 2 * wide_tile_bytes + widened_at;
        const uint32_t own = kept(mover), row = own % 128 / 32 * 8 + own % 8, pair = own % 32 / 8;
        from += row * head_bytes(Format) + pair * 2 * block_bytes(Format);
        widen_blocks<Format>(reinterpret_cast<const uint32_t *>(from), [&](int piece, uint4 halves) {
            *reinterpret_cast<uint4 *>(to + swizzled(row, piece) + pair * 128) = halves;
        });
    }

    __device__ __forceinline__ void widen_keys(int index) const {
        if (index < walk.count && mover >= 0 && mover < 128) {
            widen<Keys>(index, 0, 0);
        }
    }
};

} // namespace ambient::cuda
