// Prologue, sign flip, Walsh-Hadamard transform and int8 quantisation in one launch.
//
// A thread block takes one Hadamard block of one column, four values to a thread, so a warp holds exactly one
// activation record (and one head of the gated norm). Further thread blocks compute the side rows, or prefetch.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/side.cuh"

namespace ambient::cuda {

// What a launch's thread blocks do, in this order.
struct quantise_tasks {
    int transforms; // of each column
    int side_tiles;
    int shares, share_bytes, row_bytes; // of the weights to prefetch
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
template <prologue Kind, int Warps>
__device__ __forceinline__ float4 run_prologue(const quantise_op &op, int column, int i) {
    const size_t start = size_t(column) * op.width;
    if constexpr (Kind == prologue::attention_gate || Kind == prologue::attention_join) {
        const float4 gate = load4(op.gate + 2 * start + i + (i / attention_head + 1) * attention_head);
        const float4 x = Kind == prologue::attention_join ? join_attention(op, column, i) : load4(op.x + start + i);
        return times(x, sigmoid(gate));
    }
    const float4 x = load4(op.x + start + i);
    if constexpr (Kind == prologue::rms_norm) {
        __shared__ float scratch[Warps];
        const float4 weight = load4(op.weight + i);
        float squares = 0.0f;
#pragma unroll 5
        for (int j = 4 * threadIdx.x; j < op.width; j += 128 * Warps) {
            const float4 value = load4(op.x + start + j);
            squares = dot(value, value, squares);
        }
        return times(times(x, inverse_rms(block_sum(squares, scratch), op.width, op.epsilon)), weight);
    } else if constexpr (Kind == prologue::swiglu) {
        return times(x, silu(load4(op.gate + start + i)));
    } else if constexpr (Kind == prologue::gated_norm) {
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

template <int Size> __device__ __forceinline__ float4 walsh_hadamard(float4 v) {
    static_assert(Size == 1024 || Size == 4096);
    __shared__ float4 exchange[Size / 4];
    v = mix_lanes<32>(times(v, Size == 1024 ? 1.0f / 32 : 1.0f / 64));
    v = mix_warps<8, 1>(v, exchange);
    if constexpr (Size == 4096) {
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

// The start of the rows that one multiprocessor's share of the next product begins with.
__device__ __forceinline__ void prefetch_share(const quantise_op &op, const quantise_tasks &tasks, int share) {
    constexpr int rows = 32, line = 64;
    const int row = int(int64_t(op.upcoming.total_rows()) * share / tasks.shares) + threadIdx.x % rows;
    for (int at = threadIdx.x / rows * line; at < tasks.share_bytes / rows; at += blockDim.x / rows * line) {
        if (row < op.upcoming.total_rows() && at < tasks.row_bytes) {
            prefetch(op.upcoming.row(row, tasks.row_bytes) + at);
        }
    }
}

template <prologue Kind, int Size, int SideTile>
__global__ void __launch_bounds__(Size / 4, Size > 1024 ? 1 : 2)
    quantise_kernel(const quantise_op op, const quantise_tasks tasks) {
    constexpr int warps = Size / 4 / 32;
    const int column = blockIdx.x, task = blockIdx.y;
    if (task < tasks.transforms) {
        const int i = task * Size + 4 * threadIdx.x;
        const float4 signs = op.signs ? load4(op.signs + i) : float4{1, 1, 1, 1};
        const float4 v = times(run_prologue<Kind, warps>(op, column, op.source_of(i)), signs);
        const size_t record = size_t(i / block_weights) * op.columns + column;
        if (op.hadamard == 0) {
            store_halves(static_cast<half_record *>(op.out)[record], v, weight_format::q8_0);
        } else {
            store_record(static_cast<activation_record *>(op.out)[record], walsh_hadamard<Size>(v), op.format);
        }
        return;
    }
    const int other = (task - tasks.transforms) * op.columns + column;
    if (other >= tasks.side_tiles) {
        if (other < tasks.side_tiles + tasks.shares) {
            prefetch_share(op, tasks, other - tasks.side_tiles);
        }
    } else if constexpr (Kind == prologue::rms_norm) {
        multiply_side<warps, SideTile>(op, other);
    }
}

template <prologue Kind, int Size, int SideTile>
void launch_quantise(const quantise_op &op, const launch_target &target) {
    const int shares = op.prefetch_kib > 0 ? target.multiprocessors : 0;
    const quantise_tasks tasks = {op.width / Size, side_tiles(op, SideTile), shares,
                                  op.prefetch_kib * 1024 / target.multiprocessors,
                                  op.width / block_weights * block_bytes(op.format)};
    const dim3 grid(op.columns, tasks.transforms + ceil_div(tasks.side_tiles + tasks.shares, op.columns));
    launch<quantise_kernel<Kind, Size, SideTile>>(target, grid, Size / 4, 0, op, tasks);
}

template <prologue Kind, int SideTile = 1> void launch_quantise(const quantise_op &op, const launch_target &target) {
    if (op.hadamard == 4096) {
        launch_quantise<Kind, 4096, std::min(SideTile, 2)>(op, target); // its threads have fewer registers
    } else {
        launch_quantise<Kind, 1024, SideTile>(op, target);
    }
}

inline void run(const quantise_op &op, const launch_target &target) {
    switch (op.kind) {
    case prologue::none:
        return launch_quantise<prologue::none>(op, target);
    case prologue::rms_norm:
        return op.side_rows == 0 || op.columns == 1 ? launch_quantise<prologue::rms_norm>(op, target)
               : op.columns <= 8                    ? launch_quantise<prologue::rms_norm, 2>(op, target)
                                                    : launch_quantise<prologue::rms_norm, 4>(op, target);
    case prologue::swiglu:
        return launch_quantise<prologue::swiglu>(op, target);
    case prologue::gated_norm:
        return launch_quantise<prologue::gated_norm>(op, target);
    case prologue::attention_gate:
        return launch_quantise<prologue::attention_gate>(op, target);
    case prologue::attention_join:
        return launch_quantise<prologue::attention_join>(op, target);
    }
}

} // namespace ambient::cuda
