// PTQ1_0 times up to four columns, without ever forming a digit.
//
// Let p[n] be the number that a byte's first n digits spell: the high byte of byte * 3^n. Digit n is
// p[n + 1] - 3 * p[n], so the sum of digit[n] * a[n] is the sum of p[n + 1] * a[n], less three times the sum of
// p[n + 1] * a[n + 1]. The mma has eight columns: the even ones get a[n], the odd ones a[n + 1]. That takes 28
// instructions for 32 weights instead of 38, and the integers come out the same.
#pragma once

#include "ambient/cuda/ternary.cuh"

#include <type_traits>

namespace ambient::cuda {

// A warp's sums; see digit_sums.
template <int Sets> struct prefix_sums {
    using operands = activation_quarter;
    static constexpr float unit = dot_unit;
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4;
    const uint32_t tail_power = kept(0x511b0903u >> 8 * c & 0xff);

    // Byte selectors: an odd column's lanes take each activation from one digit further on, or zero after the last.
    const uint32_t next_word = kept(g % 2 ? 0x7654 : 0x3210), no_word = kept(g % 2 ? 0x6666 : 0x3210);
    const uint32_t next_pair = kept(g % 2 ? 0x5432 : 0x3210);
    const uint32_t next_tail = kept(g % 2 == 0 ? 0x3210 : c < 3 ? 0x5466 : 0x6666);

    float sums[Sets] = {}; // of column c

    __device__ __forceinline__ weight_quarter prefixes(const uint8_t *block) const {
        const ptq1_0_quarter in(block, c);
        weight_quarter out;
        uint32_t even = in.even, odd = in.odd, pairs[6];
#pragma unroll
        for (int n = 0; n < 5; n++) {
            out.digits[n] = interleave_high_bytes(even *= 3, odd *= 3);
            pairs[n] = (n == 0 ? in.pair : pairs[n - 1]) * 3;
        }
        pairs[5] = in.tail * tail_power;
#pragma unroll
        for (int n = 0; n < 3; n++) {
            out.digits[5 + n] = join_high_bytes(pairs[2 * n], pairs[2 * n + 1]);
        }
        out.scale = in.scale;
        return out;
    }

    template <typename Record> __device__ __forceinline__ activation_quarter operands_of(Record record_of) const {
        const activation_record &record = record_of(g / 2);
        const activation_quarter plain = activation_quarter::of(record, c);
        const uint4 a = plain.quants[0], b = plain.quants[1];
        const uint32_t tail = *reinterpret_cast<const uint16_t *>(record.quants + 32 * min(c + 1, 3) + 30);
        return {{{permute(a.x, a.y, next_word), permute(a.y, a.z, next_word), permute(a.z, a.w, next_word),
                  permute(a.w, b.x, next_word)},
                 {permute(b.x, tail, no_word), permute(b.y, b.z, next_pair), permute(b.z, b.w, next_pair),
                  permute(b.w, tail, next_tail)}}};
    }

    template <typename Lift>
    __device__ __forceinline__ void add(const uint8_t *block, int set_stride, const operands &x, Lift lift_of_column) {
        const float2 lift = lift_of_column(c);
#pragma unroll
        for (int set = 0; set < Sets; set += 2) {
            const weight_quarter rows[2] = {prefixes(block + set * set_stride),
                                            set + 1 < Sets ? prefixes(block + (set + 1) * set_stride)
                                                           : weight_quarter{}};
            constexpr int start = -dot_bias / 2; // once, less three times
            int dots[4] = {start, start, start, start};
            multiply(dots, rows, x);
#pragma unroll
            for (int r = 0; r < 2 && set + r < Sets; r++) {
                const float product = fma_subnormal(dots[2 * r] - 3 * dots[2 * r + 1], lift.x, lift.y);
                sums[set + r] = fmaf(product, rows[r].scale, sums[set + r]);
            }
        }
    }

    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
        for (int set = 0; set < Sets; set++) {
            visit(set, 0, c, sums[set]);
        }
    }
};

// Of a format's narrowest tile.
AMBIENT_SHARED constexpr int fewest_columns(weight_format format) { return format == weight_format::ptq1_0 ? 4 : 8; }

template <weight_format Format, int Sets, int Columns>
using ternary_sums = std::conditional_t<Format == weight_format::ptq1_0 && Columns == 4, prefix_sums<Sets>,
                                        digit_sums<Format, Sets, Columns>>;

} // namespace ambient::cuda
