// Query and key norms, RoPE and the stores to the KV cache in one launch: a thread block to each head of each token.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

// A Walsh-Hadamard transform over each aligned group of `Size` threads.
template <int Size> __device__ __forceinline__ float spread(float value, float (&exchange)[attention_head]) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        value = fmaf(value, threadIdx.x & distance ? -1.0f : 1.0f, __shfl_xor_sync(whole_warp, value, distance));
    }
    __syncthreads();
    exchange[threadIdx.x] = value;
    __syncthreads();
    const int digit = threadIdx.x % Size / 32;
    float sum = 0.0f;
#pragma unroll
    for (int other = 0; other < Size / 32; other++) {
        sum = fmaf(exchange[threadIdx.x + (other - digit) * 32], __popc(digit & other) % 2 ? -1.0f : 1.0f, sum);
    }
    return sum * (Size == 64 ? 1.0f / 8 : 1.0f / 16);
}

// A warp holds one block.
__device__ __forceinline__ void store_in_cache(cache_format format, uint8_t *cache, size_t head, float value) {
    const int lane = threadIdx.x % 32;
    uint8_t *block = cache + head * head_bytes(format) + threadIdx.x / 32 * block_bytes(format);
    if (format == cache_format::f16) {
        reinterpret_cast<__half *>(block)[lane] = __float2half_rn(value);
        return;
    }
    const int first_largest = __ffs(__ballot_sync(whole_warp, fabsf(value) == lane_max(fabsf(value)))) - 1;
    const float scale = scale_of(format, __shfl_sync(whole_warp, value, first_largest));
    const int level = level_of(format, value, scale), later = __shfl_down_sync(whole_warp, level, 16);
    if (lane == 0) {
        *reinterpret_cast<__half *>(block) = __float2half_rn(scale);
    }
    if (2 + lane < block_bytes(format)) {
        block[2 + lane] = format == cache_format::q8_0 ? level : level | later << 4;
    }
}

static __global__ void __launch_bounds__(attention_head) rotate_kernel(const rotate_op op) {
    __shared__ float weighted[attention_head], scratch[attention_head / 32];
    const int i = threadIdx.x, token = blockIdx.y;
    const bool is_query = blockIdx.x < op.heads;
    const int head = is_query ? blockIdx.x : blockIdx.x - op.heads;
    const int q_at = (token * op.heads + head) * attention_head, kv_at = (token * op.kv_heads + head) * attention_head;

    const int pairs = op.rotated / 2, pair = i % pairs;
    const float x = is_query ? op.q[2 * q_at + i] : op.k[kv_at + i];
    const float value = is_query ? 0.0f : op.v[kv_at + i];
    const int position = op.positions[op.plane_of(pair) * op.tokens + token];
    const size_t stored = op.cells[token] * op.kv_heads + head;

    float result = weighted[i] = x * (is_query ? op.q_weight : op.k_weight)[i];
    const float factor = inverse_rms(block_sum(x * x, scratch), attention_head, op.epsilon);
    if (i < op.rotated) {
        const float angle = float(position) * powf(op.frequency_step, float(pair));
        const float partner = i < pairs ? -weighted[i + pairs] : weighted[pair];
        result = fmaf(partner, sinf(angle), result * cosf(angle));
    }
    result *= factor;
    if (op.spreads_keys) {
        result = spread<key_spread>(result, weighted);
    }
    if (is_query) {
        op.out[q_at + i] = result;
    } else {
        store_in_cache(op.formats.keys, op.k_cache, stored, result);
        store_in_cache(op.formats.values, op.v_cache, stored,
                       op.spreads_values ? spread<value_spread>(value, weighted) : value);
    }
}

inline void run(const rotate_op &op, const launch_target &target) {
    launch<rotate_kernel>(target, dim3(op.heads + op.kv_heads, op.tokens), attention_head, 0, op);
}

} // namespace ambient::cuda
