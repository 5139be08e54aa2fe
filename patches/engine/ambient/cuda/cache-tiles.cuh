// Brings a prompt's tiles of keys and values into shared memory as F16, whatever the cache holds.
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
    return bits_of(__hmul2(__hsub2(halves_of(biased), __float2half2_rn(bias)), halves_of(scale)));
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

constexpr int wide_warps = attend_op::wide_rows / 16;

// The keys' or the values' part of shared memory, in which `Ahead` tiles can be on their way.
template <cache_format Format, int Ahead> struct tile_ring {
    static constexpr bool is_packed = Format != cache_format::f16;
    static constexpr int wide_tiles = is_packed ? 2 : Ahead + 1, packed_bytes = attention_tile * head_bytes(Format);
    static constexpr int bytes = wide_tiles * wide_tile_bytes + (is_packed ? Ahead * packed_bytes : 0);

    __device__ __forceinline__ static uint32_t wide_at(unsigned index) { return index % wide_tiles * wide_tile_bytes; }

    __device__ __forceinline__ static uint32_t packed_at(unsigned index) {
        return wide_tiles * wide_tile_bytes + index % Ahead * packed_bytes;
    }

    // `head` is that of the tile's first key.
    __device__ __forceinline__ static void request(uint32_t ring, int index, const uint8_t *cache, uint32_t head,
                                                   int kv_heads) {
        constexpr int row_bytes = head_bytes(Format), row_lanes = is_packed ? wide_warps : 32;
        const int row = kept(threadIdx.x) / row_lanes, first = kept(threadIdx.x) % row_lanes * 16;
        const uint8_t *from = advanced(cache + first, row_bytes, head + row * kv_heads);
        if constexpr (is_packed) {
#pragma unroll
            for (int at = 0; at < row_bytes; at += row_lanes * 16) {
                copy_async_if(ring + packed_at(index) + row * row_bytes + first + at, from + at,
                              first + at < row_bytes);
            }
        } else {
#pragma unroll
            for (int r = 0; r < attention_tile; r += wide_warps) {
                copy_async(ring + wide_at(index) + swizzled(row, first / 16) + r * row_bytes,
                           advanced(from, r * row_bytes, kv_heads));
            }
        }
    }

    // By 128 threads. Eight lanes take eight rows, which keeps their reads and their writes free of bank conflicts.
    __device__ __forceinline__ static void widen(uint8_t *ring, int index) {
        if constexpr (is_packed) {
            const uint32_t own = kept(threadIdx.x), row = own % 128 / 32 * 8 + own % 8, pair = own % 32 / 8;
            const uint8_t *from = ring + packed_at(index) + row * head_bytes(Format) + pair * 2 * block_bytes(Format);
            widen_blocks<Format>(reinterpret_cast<const uint32_t *>(from), [&](int piece, uint4 halves) {
                *reinterpret_cast<uint4 *>(ring + wide_at(index) + swizzled(row, piece) + pair * 128) = halves;
            });
        }
    }
};

template <cache_format Keys, cache_format Values> class cache_tiles {
    static constexpr bool has_room_for_three =
        tile_ring<Keys, 3>::bytes + tile_ring<Values, 3>::bytes <= max_shared_bytes;
    static constexpr int ahead = has_room_for_three ? 3 : 2;
    using keys = tile_ring<Keys, ahead>;
    using values = tile_ring<Values, ahead>;
    static constexpr bool widens = keys::is_packed || values::is_packed;

  public:
    static constexpr int shared_bytes = keys::bytes + values::bytes;
    static_assert(shared_bytes <= max_shared_bytes);

    struct addresses {
        uint32_t keys, values;
    };

    __device__ __forceinline__ cache_tiles(const attend_op &op, uint8_t *shared, int stream, int kv_head,
                                           tile_walk walk)
        : op(op), shared(shared), walk(walk), first_head(uint32_t(op.head_at(stream, 0, kv_head))) {
        for (int index = 0; index < ahead; index++) {
            request(index);
        }
        if constexpr (widens) {
            await_copies<ahead - 1>();
            __syncthreads();
            widen_keys(0);
        }
    }

    // All threads call it for each index in turn. The tile before is then gone.
    // Warps that share a scheduler widen on either side of the barrier, so that one computes while the other widens.
    __device__ __forceinline__ addresses stage(int index) const {
        if (threadIdx.x >= 128) {
            values::widen(shared + keys::bytes, index);
        }
        await_copies<ahead - 1 - widens>();
        __syncthreads();
        request(index + ahead);
        widen_keys(index + 1);
        return {shared_address(shared) + keys::wide_at(index),
                shared_address(shared) + keys::bytes + values::wide_at(index)};
    }

  private:
    const attend_op &op;
    uint8_t *const shared;
    const tile_walk walk;
    const uint32_t first_head;

    __device__ __forceinline__ void request(int index) const {
        if (index < walk.count) {
            const uint32_t head = first_head + walk.first_key(index) * op.kv_heads;
            keys::request(shared_address(shared), index, op.k_cache, head, op.kv_heads);
            values::request(shared_address(shared) + keys::bytes, index, op.v_cache, head, op.kv_heads);
        }
        commit_copies();
    }

    __device__ __forceinline__ void widen_keys(int index) const {
        if (index < walk.count && threadIdx.x < 128) {
            keys::widen(shared, index);
        }
    }
};

} // namespace ambient::cuda
