// Query and key norms, RoPE and the stores to the KV cache in one launch: a thread block to each head of each token.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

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
    const size_t cell = (op.cells[token] * op.kv_heads + head) * attention_head + i;

    float result = weighted[i] = x * (is_query ? op.q_weight : op.k_weight)[i];
    const float factor = inverse_rms(block_sum(x * x, scratch), attention_head, op.epsilon);
    if (i < op.rotated) {
        const float angle = float(position) * powf(op.frequency_step, float(pair));
        const float partner = i < pairs ? -weighted[i + pairs] : weighted[pair];
        result = fmaf(partner, sinf(angle), result * cosf(angle));
    }
    result *= factor;
    if (is_query) {
        op.out[q_at + i] = result;
    } else {
        op.k_cache[cell] = __half_as_ushort(__float2half_rn(result));
        op.v_cache[cell] = __half_as_ushort(__float2half_rn(value));
    }
}

inline void run(const rotate_op &op, const launch_target &target) {
    launch<rotate_kernel>(target, dim3(op.heads + op.kv_heads, op.tokens), attention_head, 0, op);
}

} // namespace ambient::cuda
