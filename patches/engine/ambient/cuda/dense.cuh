// A drafter's quantised weights times F16 activations. Lane 4 * g + c of a warp turns quarter c of a block of rows g
// and g + 8 into F16, for the tensor cores.
#pragma once

#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

// 32 weights, each worth (code - zero) * scale + offset.
struct code_quarter {
    uint32_t codes[8]; // a byte each
    float scales[2];   // of sixteen
    float offset;
    int zero;
};

// Blocks lie at any even address.
template <int Words> __device__ __forceinline__ void load_words(uint32_t *to, const uint8_t *from) {
    const uint32_t skew = shared_address(from) & 2;
    const uint32_t *aligned = reinterpret_cast<const uint32_t *>(from - skew);
#pragma unroll
    for (int i = 0; i < Words; i++) {
        to[i] = __funnelshift_r(aligned[i], aligned[i + 1], 8 * skew);
    }
}

__device__ __forceinline__ float half_at(const uint8_t *from) {
    return __half2float(*reinterpret_cast<const __half *>(from));
}

template <weight_format Format> __device__ __forceinline__ code_quarter codes_of(const uint8_t *row, int block, int c) {
    constexpr uint32_t nibbles = 0x0f0f0f0f;
    code_quarter out = {};
    if constexpr (Format == weight_format::q4_0) {
        const uint8_t *from = row + (4 * block + c) * 18;
        load_words<4>(out.codes, from + 2);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            out.codes[4 + i] = out.codes[i] >> 4 & nibbles;
            out.codes[i] &= nibbles;
        }
        out.scales[0] = out.scales[1] = half_at(from), out.zero = 8;
    } else if constexpr (Format == weight_format::q8_0) {
        const uint8_t *from = row + (4 * block + c) * 34;
        load_words<8>(out.codes, from + 2);
#pragma unroll
        for (uint32_t &word : out.codes) {
            word ^= 0x80808080;
        }
        out.scales[0] = out.scales[1] = half_at(from), out.zero = 128;
    } else if constexpr (Format == weight_format::q4_k) {
        const uint8_t *from = row + block / 2 * 144;
        const uint4 head = *reinterpret_cast<const uint4 *>(from);
        const uint4 *packed = reinterpret_cast<const uint4 *>(from + 16 + block % 2 * 64 + c / 2 * 32);
        const uint4 a = packed[0], b = packed[1];
        const uint32_t words[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            out.codes[i] = words[i] >> c % 2 * 4 & nibbles;
        }
        const uint32_t scale = head.y >> 8 * c, least = head.z >> 8 * c, both = head.w >> 8 * c;
        const float2 units = __half22float2(*reinterpret_cast<const __half2 *>(&head.x));
        out.scales[0] = out.scales[1] = units.x * float(block % 2 ? (both & 15) | (scale >> 2 & 48) : scale & 63);
        out.offset = -units.y * float(block % 2 ? (both >> 4 & 15) | (least >> 2 & 48) : least & 63);
    } else {
        const uint8_t *from = row + block / 2 * 210;
        uint32_t high[8];
        load_words<8>(out.codes, from + block % 2 * 64 + c % 2 * 32);
        load_words<8>(high, from + 128 + block % 2 * 32);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            out.codes[i] = (out.codes[i] >> c / 2 * 4 & nibbles) | (high[i] >> 2 * c & 0x03030303) << 4;
        }
        const int8_t *scales = reinterpret_cast<const int8_t *>(from + 192 + block % 2 * 8 + 2 * c);
        out.scales[0] = half_at(from + 208) * scales[0], out.scales[1] = half_at(from + 208) * scales[1], out.zero = 32;
    }
    return out;
}

// Codes 2 * pair and 2 * pair + 1 as weights. With 0x64 above it, a byte is the F16 of 1024 more than itself.
__device__ __forceinline__ uint32_t weights_of(const code_quarter &in, int pair) {
    const uint32_t lifted = __byte_perm(in.codes[pair / 2], 0x64, pair % 2 ? 0x4342 : 0x4140);
    const __half2 levels = __hsub2(*reinterpret_cast<const __half2 *>(&lifted), __float2half2_rn(1024 + in.zero));
    const __half2 weights = __hfma2(levels, __float2half2_rn(in.scales[pair / 8]), __float2half2_rn(in.offset));
    return *reinterpret_cast<const uint32_t *>(&weights);
}

// A warp's sums; see digit_sums.
template <weight_format Format, int Sets, int Columns> struct dense_sums {
    static constexpr float unit = 1;
    static constexpr int column_sets = ceil_div(Columns, 8);
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4;
    float sums[column_sets][ceil_div(Sets, 2)][4] = {};

    __device__ __forceinline__ void add(const uint8_t *row, int block, int set_stride, const uint8_t *input) {
        const auto *records = reinterpret_cast<const half_record *>(input);
#pragma unroll
        for (int set = 0; set < Sets; set += 2) {
            const code_quarter upper = codes_of<Format>(row + set * set_stride, block, c);
            const code_quarter lower =
                set + 1 < Sets ? codes_of<Format>(row + (set + 1) * set_stride, block, c) : upper;
#pragma unroll
            for (int run = 0; run < 4; run++) {
                uint32_t w[2][4];
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    w[i / 4][i % 4] = weights_of(i % 2 ? lower : upper, 4 * run + i / 2);
                }
#pragma unroll
                for (int eight = 0; eight < column_sets; eight++) {
                    const uint4 x = *reinterpret_cast<const uint4 *>(records[Columns == 1 ? 0 : 8 * eight + g].values +
                                                                     run / 2 * 64 + 16 * c + run % 2 * 8);
                    mma_f16(sums[eight][set / 2], w[0], {x.x, x.y});
                    mma_f16(sums[eight][set / 2], w[1], {x.z, x.w});
                }
            }
        }
    }

    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) {
        for_each_in_fragments<Sets>(sums, visit);
    }
};

} // namespace ambient::cuda
