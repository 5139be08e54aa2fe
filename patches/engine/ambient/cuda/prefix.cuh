// PTQ1_0 times up to four columns, without ever forming a digit.
//
// Let p[n] be the number that a byte's first n digits spell: the high byte of byte * 3^n. Digit n is
// p[n + 1] - 3 * p[n], so the sum of digit[n] * a[n] is the sum of p[n + 1] * a[n], less three times the sum of
// p[n + 1] * a[n + 1]. The mma has eight columns: the even ones get a[n], the odd ones a[n + 1]. That takes 28
// instructions for 32 weights instead of 38, and the integers come out the same.
#pragma once

#include "ambient/cuda/ternary.cuh"

namespace ambient::cuda {

template <int RowSets> struct prefix_sums {
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4;
    const uint32_t tail_power = kept(0x511b0903u >> 8 * c & 0xff);

    // Byte selectors: an odd column's lanes take each activation from one digit further on, or zero after the last.
    const uint32_t next_word = kept(g % 2 ? 0x7654 : 0x3210), no_word = kept(g % 2 ? 0x6666 : 0x3210);
    const uint32_t next_pair = kept(g % 2 ? 0x5432 : 0x3210);
    const uint32_t next_tail = kept(g % 2 == 0 ? 0x3210 : c < 3 ? 0x5466 : 0x6666);

    float sums[RowSets] = {}; // of column c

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

    __device__ __forceinline__ activation_quarter operands(const activation_record &record) const {
        const activation_quarter plain = activation_quarter::of(record, c);
        const uint4 a = plain.quants[0], b = plain.quants[1];
        const uint32_t tail = *reinterpret_cast<const uint16_t *>(record.quants + 32 * min(c + 1, 3) + 30);
        return {{{permute(a.x, a.y, next_word), permute(a.y, a.z, next_word), permute(a.z, a.w, next_word),
                  permute(a.w, b.x, next_word)},
                 {permute(b.x, tail, no_word), permute(b.y, b.z, next_pair), permute(b.z, b.w, next_pair),
                  permute(b.w, tail, next_tail)}}};
    }

    // `block` is in row g; record(column) finds the activations.
    template <typename Record>
    __device__ __forceinline__ void add(const uint8_t *block, int set_stride, Record record) {
        const activation_quarter x = operands(record(g / 2));
        const float2 lift = *reinterpret_cast<const float2 *>(&record(c).lifted_scale);
#pragma unroll
        for (int set = 0; set < RowSets; set += 2) {
            const weight_quarter rows[2] = {prefixes(block + set * set_stride),
                                            set + 1 < RowSets ? prefixes(block + (set + 1) * set_stride)
                                                              : weight_quarter{}};
            int dots[4] = {dot_bias, 0, dot_bias, 0};
            multiply(dots, rows, x);
#pragma unroll
            for (int r = 0; r < 2 && set + r < RowSets; r++) {
                const float product = fma_subnormal(dots[2 * r] - 3 * dots[2 * r + 1], lift.x, lift.y);
                sums[set + r] = fmaf(product, rows[r].scale, sums[set + r]);
            }
        }
    }

    // Calls visit(row, column, sum) for this lane's sums.
    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
        for (int set = 0; set < RowSets; set++) {
            visit(8 * set + g, c, sums[set]);
        }
    }
};

} // namespace ambient::cuda
