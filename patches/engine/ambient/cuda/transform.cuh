// The quantiser's work on 128 values a warp of one column: prologue, sign flip, Walsh-Hadamard transform and int8.
//
// A thread has four values, so a warp holds exactly one activation record, and one head of the gated norm.
#pragma once

#include "ambient/cuda/side.cuh"

namespace ambient::cuda {

template <int Warps> union quantise_scratch {
    struct {
        float4 exchange[32 * Warps];
        float sums[Warps];
    };
    side_sums<Warps> of_side;
};

__device__ __forceinline__ float4 join_attention(const quantise_op &op, int column, int i) {
    const int heads = op.width / attention_head, lane = threadIdx.x % 32;
    const attention_part *parts =
        reinterpret_cast<const attention_part *>(op.x) + (size_t(column) * heads + i / attention_head) * op.parts;
    static_assert(max_attention_parts <= 32, "a lane weighs each part");
    const float2 mine = lane < op.parts ? *reinterpret_cast<const float2 *>(&parts[lane].peak) : float2{-INFINITY, 0};
    const float peak = lane_max(mine.x);
    const float weight = mine.y > 0.0f ? __expf(mine.x - peak) : 0.0f;
    const float total = lane_sum(__fmul_rn(weight, mine.y));
    float4 sum = {};
    // A short sequence leaves most parts empty. The first loads do not wait to learn that.
    const unsigned in_use = __ballot_sync(whole_warp, weight > 0.0f);
    for (int first = 0; first == 0 || (first < op.parts && in_use >> first); first += 8) {
        float4 values[8];
#pragma unroll
        for (int p = 0; p < 8; p++) {
            values[p] = load4(parts[min(first + p, op.parts - 1)].values + i % attention_head);
        }
#pragma unroll
        for (int p = 0; p < 8; p++) {
            const float4 added = fma4(values[p], __shfl_sync(whole_warp, weight, first + p), sum);
            sum = in_use >> (first + p) & 1 ? added : sum;
        }
    }
    sum = times(sum, total > 0.0f ? __fdividef(1.0f, total) : 0.0f);
    static_assert(value_spread == 64);
    return op.is_spread ? mix_lanes<value_spread / 4>(times(sum, 1.0f / 8)) : sum;
}

// Elements i to i + 3 of the prologue's result.
template <int Warps>
__device__ __forceinline__ float4 run_prologue(const quantise_op &op, prologue kind, int column, int i,
                                               float (&sums)[Warps]) {
    const size_t start = size_t(column) * op.width;
    if (kind == prologue::attention_gate || kind == prologue::attention_join) {
        const float4 gate = load4(op.gate + 2 * start + i + (i / attention_head + 1) * attention_head);
        const float4 x = kind == prologue::attention_join ? join_attention(op, column, i) : load4(op.x + start + i);
        return times(x, sigmoid(gate));
    }
    const float4 x = load4(op.x + start + i);
    if (kind == prologue::rms_norm) {
        const float4 weight = load4(op.weight + i);
        float squares = 0.0f;
#pragma unroll 5
        for (int j = 4 * threadIdx.x; j < op.width; j += 128 * Warps) {
            const float4 value = load4(op.x + start + j);
            squares = dot(value, value, squares);
        }
        return times(times(x, inverse_rms(block_sum(squares, sums), op.width, op.epsilon)), weight);
    } else if (kind == prologue::swiglu) {
        return times(x, silu(load4(op.gate + start + i)));
    } else if (kind == prologue::gated_norm) {
        const float4 gate = load4(op.gate + start + i), weight = load4(op.weight + i % delta_head);
        return times(times(times(x, inverse_rms(lane_sum(dot(x, x)), delta_head, op.epsilon)), weight), silu(gate));
    }
    return x;
}

// The butterflies among `Radix` warps that lie `Stride` warps apart, as one signed sum.
template <int Radix, int Stride> __device__ __forceinline__ float4 mix_warps(float4 value, float4 *exchange) {
    const int digit = threadIdx.x / (32 * Stride) % Radix;
    exchange[threadIdx.x] = value;
    __syncthreads();
    float4 sum = {};
#pragma unroll
    for (int other = 0; other < Radix; other++) {
        const float sign = __popc(digit & other) % 2 ? -1.0f : 1.0f;
        sum = fma4(exchange[threadIdx.x + (other - digit) * 32 * Stride], sign, sum);
    }
    return sum;
}

// Eight warps take one block of 1,024 values or two of 512, and 32 warps one of 4,096.
template <int Warps> __device__ __forceinline__ float4 walsh_hadamard(float4 v, int size, float4 *exchange) {
    static_assert(Warps == 8 || Warps == 32);
    v = mix_lanes<32>(times(v, Warps == 32 ? 1.0f / 64 : size == 512 ? 0.044194174f : 1.0f / 32));
    v = Warps == 8 && size == 512 ? mix_warps<4, 1>(v, exchange) : mix_warps<8, 1>(v, exchange);
    if constexpr (Warps == 32) {
        __syncthreads();
        v = mix_warps<4, 8>(v, exchange);
    }
    return v;
}

__device__ __forceinline__ void store_record(activation_record &record, float4 v, weight_format format) {
    const int lane = threadIdx.x % 32;
    // The bits of non-negative floats are ordered like the floats.
    const float largest = fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
    const float peak = __uint_as_float(__reduce_max_sync(whole_warp, __float_as_uint(largest)));
    v = times(v, peak > 0.0f ? __fdividef(127.0f, peak) : 0.0f);
    const int q[4] = {__float2int_rn(v.x), __float2int_rn(v.y), __float2int_rn(v.z), __float2int_rn(v.w)};
    if (format == weight_format::ptq1_0) { // its slots come in pairs
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            *reinterpret_cast<uint16_t *>(record.quants + slot_of(weight_format::ptq1_0, 4 * lane + i)) =
                __byte_perm(q[i], q[i + 1], 0x40);
        }
    } else { // four neighbours lie four slots apart
        const int first = format == weight_format::q2_0 ? slot_of(weight_format::q2_0, 4 * lane)
                                                        : slot_of(weight_format::pq2_0, 4 * lane);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            record.quants[first + 4 * i] = q[i];
        }
    }
    const int sum = __reduce_add_sync(whole_warp, q[0] + q[1] + q[2] + q[3]);
    if (lane == 0) {
        seal(record, format, peak * (1.0f / 127), sum);
    }
}

__device__ __forceinline__ void store_halves(half_record &record, float4 v, weight_format format) {
    const auto pack = [](float low, float high) {
        constexpr float most = half_record::largest;
        return pack_f16(fminf(fmaxf(low, -most), most), fminf(fmaxf(high, -most), most));
    };
    *reinterpret_cast<uint2 *>(record.values + slot_of(format, threadIdx.x % 32 * 4)) = {pack(v.x, v.y),
                                                                                         pack(v.z, v.w)};
}

template <int Warps>
__device__ __forceinline__ void transform(const quantise_op &op, prologue kind, int column, int index,
                                          quantise_scratch<Warps> &scratch) {
    const int i = index * Warps * block_weights + 4 * threadIdx.x;
    const float4 signs = op.signs ? load4(op.signs + i) : float4{1, 1, 1, 1};
    const float4 v = times(run_prologue(op, kind, column, op.source_of(i), scratch.sums), signs);
    const size_t record = size_t(i / block_weights) * op.columns + column;
    if (op.hadamard == 0) {
        store_halves(static_cast<half_record *>(op.out)[record], v, weight_format::q8_0);
    } else {
        store_record(static_cast<activation_record *>(op.out)[record],
                     walsh_hadamard<Warps>(v, op.hadamard, scratch.exchange), op.format);
    }
}

} // namespace ambient::cuda
