// Ternary blocks times activation records on the int8 tensor cores: the part common to the mat-vec and the GEMM.
// Lane 4 * g + c of a warp unpacks quarter c of weight rows g and g + 8, and holds quarter c of column g.
#pragma once

#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

struct weight_quarter {
    uint32_t digits[8]; // level + 1, a byte each, in slot_of order
    float scale;
};

// For Q2_0, whose halves have a scale each.
struct halved_quarter {
    uint32_t levels[2][4]; // a signed byte each
    float scales[2];
};

// A lane's share of a PTQ1_0 block, each byte in a 16-bit lane of its own, where multiplying it cannot overflow.
struct ptq1_0_quarter {
    static constexpr uint32_t low_bytes = 0x00ff00ff;

    uint32_t even, odd; // four of bytes 0 to 15
    uint32_t pair;      // two of bytes 16 to 23
    uint32_t tail;      // bytes 24 and 25, of which each lane takes one digit
    float scale;

    __device__ __forceinline__ ptq1_0_quarter(const uint8_t *block, int quarter) {
        const uint32_t word = reinterpret_cast<const uint32_t *>(block)[quarter];
        const uint32_t last = reinterpret_cast<const uint32_t *>(block)[6];
        even = word & low_bytes;
        odd = __byte_perm(word, 0, 0x4341);
        pair = __byte_perm(reinterpret_cast<const uint16_t *>(block)[8 + quarter], 0, 0x4140);
        tail = __byte_perm(last, 0, 0x4140);
        scale = __high2float(*reinterpret_cast<const __half2 *>(&last));
    }
};

__device__ __forceinline__ uint32_t interleave_high_bytes(uint32_t a, uint32_t b) { return __byte_perm(a, b, 0x7351); }
__device__ __forceinline__ uint32_t join_high_bytes(uint32_t a, uint32_t b) { return __byte_perm(a, b, 0x7531); }

template <weight_format Format> struct unpacker;

template <> struct unpacker<weight_format::ptq1_0> {
    int quarter;
    uint32_t tail_power;

    __device__ explicit unpacker(int quarter) : quarter(quarter), tail_power(0x1b090301u >> 8 * quarter & 0xff) {}

    __device__ __forceinline__ weight_quarter operator()(const uint8_t *block) const {
        const ptq1_0_quarter in(block, quarter);
        weight_quarter out;

        // The high byte of b * 3^n is the number that b's first n digits spell. Each digit is one such prefix minus
        // three times the one before, which needs no masking between steps.
        uint32_t even = in.even, odd = in.odd, shorter = 0, pairs[6];
#pragma unroll
        for (int n = 0; n < 5; n++) {
            const uint32_t prefix = interleave_high_bytes(even *= 3, odd *= 3);
            out.digits[n] = prefix - 3 * shorter;
            shorter = prefix;
            pairs[n] = (n == 0 ? in.pair : pairs[n - 1] & in.low_bytes) * 3;
        }
        pairs[5] = (in.tail * tail_power & in.low_bytes) * 3;
#pragma unroll
        for (int n = 0; n < 3; n++) {
            out.digits[5 + n] = join_high_bytes(pairs[2 * n], pairs[2 * n + 1]);
        }
        out.scale = in.scale;
        return out;
    }
};

template <> struct unpacker<weight_format::pq2_0> {
    int quarter;

    __device__ explicit unpacker(int quarter) : quarter(quarter) {}

    __device__ __forceinline__ weight_quarter operator()(const uint8_t *block) const {
        const uint16_t *codes = reinterpret_cast<const uint16_t *>(block) + 1 + 4 * quarter;
        weight_quarter out;
#pragma unroll
        for (int w = 0; w < 2; w++) {
            const uint32_t word = __byte_perm(codes[2 * w], codes[2 * w + 1], 0x5410);
#pragma unroll
            for (int n = 0; n < 4; n++) {
                out.digits[4 * w + n] = word >> 2 * n & 0x03030303;
            }
        }
        out.scale = __half2float(*reinterpret_cast<const __half *>(block));
        return out;
    }
};

template <> struct unpacker<weight_format::q2_0> {
    int quarter;

    __device__ explicit unpacker(int quarter) : quarter(quarter) {}

    // The first half's codes are not aligned to words.
    __device__ __forceinline__ halved_quarter operator()(const uint8_t *block) const {
        const uint16_t *codes = reinterpret_cast<const uint16_t *>(block) + 1 + 2 * quarter;
        const uint32_t words[] = {__byte_perm(codes[0], codes[1], 0x5410),
                                  reinterpret_cast<const uint32_t *>(block)[5 + quarter]};
        halved_quarter out;
#pragma unroll
        for (int h = 0; h < 2; h++) {
#pragma unroll
            for (int n = 0; n < 4; n++) { // takes one off each byte, with no borrow between them
                out.levels[h][n] = ((words[h] >> 2 * n & 0x03030303) + 0x7f7f7f7f) ^ 0x80808080;
            }
            out.scales[h] = __half2float(reinterpret_cast<const __half *>(block)[9 * h]);
        }
        return out;
    }
};

template <weight_format Format>
using quarter_of = std::conditional_t<Format == weight_format::q2_0, halved_quarter, weight_quarter>;

// The quants that a lane feeds to the mma.
struct activation_quarter {
    uint4 quants[2];

    __device__ __forceinline__ static activation_quarter of(const activation_record &record, int quarter) {
        const uint4 *mine = reinterpret_cast<const uint4 *>(record.quants) + 2 * quarter;
        return {{mine[0], mine[1]}};
    }

    // The same, but never moved past a branch.
    __device__ __forceinline__ static activation_quarter now(const activation_record &record, int quarter) {
        const uint32_t address = shared_address(record.quants) + 32 * quarter;
        return {{load_shared_now(address), load_shared_now(address + 16)}};
    }
};

// The scales of the two columns whose sums a lane gets.
struct activation_scales {
    float2 lift[2];
};

__device__ __forceinline__ float2 lift_of(const activation_record &record) {
    return *reinterpret_cast<const float2 *>(&record.lifted_scale);
}

// One block of two sets of eight rows by eight columns. Value 2 * r + i is row g + 8 * r, column 2 * c + i.
__device__ __forceinline__ void multiply(int (&dots)[4], const weight_quarter *rows, const activation_quarter &x) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const uint32_t *upper = rows[0].digits + 4 * h, *lower = rows[1].digits + 4 * h;
        mma_int8(dots, upper[0], lower[0], upper[1], lower[1], x.quants[h].x, x.quants[h].y);
        mma_int8(dots, upper[2], lower[2], upper[3], lower[3], x.quants[h].z, x.quants[h].w);
    }
}

// The same, scaled and added to `sums`, in units of dot_unit.
__device__ __forceinline__ void accumulate(float (&sums)[4], const weight_quarter *rows, const activation_quarter &x,
                                           const activation_scales &scales, int sets = 2) {
    int dots[4] = {dot_bias, dot_bias, dot_bias, dot_bias};
    multiply(dots, rows, x);
#pragma unroll
    for (int i = 0; i < 2 * sets; i++) {
        sums[i] = fmaf(fma_subnormal(dots[i], scales.lift[i % 2].x, scales.lift[i % 2].y), rows[i / 2].scale, sums[i]);
    }
}

__device__ __forceinline__ void accumulate(float (&sums)[4], const halved_quarter *rows, const activation_quarter &x,
                                           const activation_scales &scales, int sets = 2) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
        int dots[4] = {dot_bias, dot_bias, dot_bias, dot_bias};
        const uint32_t *upper = rows[0].levels[h], *lower = rows[1].levels[h];
        mma_signed(dots, upper[0], lower[0], upper[1], lower[1], x.quants[h].x, x.quants[h].y);
        mma_signed(dots, upper[2], lower[2], upper[3], lower[3], x.quants[h].z, x.quants[h].w);
#pragma unroll
        for (int i = 0; i < 2 * sets; i++) {
            const float2 lift = scales.lift[i % 2];
            sums[i] = fmaf(fma_subnormal(dots[i], lift.x, lift.y), rows[i / 2].scales[h], sums[i]);
        }
    }
}

// A warp's sums for `Sets` sets of eight rows and `Columns` columns, from plain digits.
template <weight_format Format, int Sets, int Columns> struct digit_sums {
    static_assert(Columns % 8 == 0);
    static constexpr float unit = dot_unit;
    static constexpr int column_sets = Columns / 8;
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4;
    const unpacker<Format> unpack{c};
    float sums[column_sets][ceil_div(Sets, 2)][4] = {};

    struct operands {
        activation_quarter eights[column_sets];
    };

    // What this lane needs of one block's quants; record(column) finds them.
    template <typename Record> __device__ __forceinline__ operands operands_of(Record record) const {
        operands x;
#pragma unroll
        for (int eight = 0; eight < column_sets; eight++) {
            x.eights[eight] = activation_quarter::of(record(8 * eight + g), c);
        }
        return x;
    }

    // Adds one block of each set. `block` is in row g, and lift(column) gives a record's lifted pair.
    template <typename Lift>
    __device__ __forceinline__ void add(const uint8_t *block, int set_stride, const operands &x, Lift lift) {
        quarter_of<Format> w[Sets + Sets % 2] = {};
#pragma unroll
        for (int set = 0; set < Sets; set++) {
            w[set] = unpack(block + set * set_stride);
        }
#pragma unroll
        for (int eight = 0; eight < column_sets; eight++) {
            const activation_scales scales = {{lift(8 * eight + 2 * c), lift(8 * eight + 2 * c + 1)}};
#pragma unroll
            for (int set = 0; set < Sets; set += 2) {
                accumulate(sums[eight][set / 2], w + set, x.eights[eight], scales, set + 1 < Sets ? 2 : 1);
            }
        }
    }

    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) {
        for_each_in_fragments<Sets>(sums, visit);
    }
};

} // namespace ambient::cuda
