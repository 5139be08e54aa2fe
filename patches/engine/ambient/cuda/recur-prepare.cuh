// The gated delta net for wide batches, first half: all that does not depend on the state, for every run of 16 tokens
// at once.
//
// Let S be the state before a run, and G[t][s] the decay from token s to token t, or g[t] from the run's start. The
// deltas D of the run's tokens then satisfy (I + beta * strictly lower part of (G * K K')) D = beta * (V - g * K S),
// and their outputs are g * Q S + (lower part of (G * Q K')) D. This kernel leaves the matrix that solves the first and
// the one that mixes the second.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int run_tokens = 16;

// Tokens past the batch's end have zeros everywhere, and do not decay.
struct alignas(16) run_vectors {
    static constexpr int stride = delta_head + 8; // puts eight rows in different banks

    __half keys[run_tokens][stride], queries[run_tokens][stride];
};

struct alignas(16) run_matrices {
    __half solve[run_tokens][run_tokens], mix[run_tokens][run_tokens];
    float log_decay[run_tokens]; // of g
};

// Both are [sequence][run][head]. The values, convolved, wait in the operation's `out`.
struct prepared_runs {
    run_vectors *vectors;   // for each key head
    run_matrices *matrices; // for each value head
};

// Where a lane points for an mma's second operand: rows 0 to 7, then 8 to 15, by columns 0 to 15.
__device__ __forceinline__ uint32_t operand_address(const __half *first, int stride) {
    const int lane = threadIdx.x % 32;
    return shared_address(first + (lane / 16 * 8 + lane % 8) * stride + lane / 8 % 2 * 8);
}

// sums += a * b', for 16 by 16 matrices.
__device__ __forceinline__ void multiply_16(float (&sums)[2][4], const uint32_t (&a)[4], uint32_t b_address) {
    uint32_t b[4];
    load_matrices(b, b_address);
    mma_f16(sums[0], a, {b[0], b[1]});
    mma_f16(sums[1], a, {b[2], b[3]});
}

// One sequence's part in a launch.
struct sequence_view {
    const recur_op &op;
    const sequence_control &control;
    const journal_plan plan;
    const int first_token;
    float *const row;

    __device__ __forceinline__ sequence_view(const recur_op &op, int index)
        : op(op), control(op.control[index]), plan(op.plan(control)), first_token(index * op.tokens),
          row(op.cache + size_t(control.row) * op.layout.row_floats()) {}

    __device__ __forceinline__ float *snapshot(int index) const {
        return control.snapshot_to[index] + size_t(op.layer) * op.layout.snapshot_floats();
    }

    // The entry of a token from the plan's base_at on.
    __device__ __forceinline__ float *entry(int token) const {
        return row + op.layout.journal(plan.half) + (token - plan.base_at) * op.layout.entry_floats();
    }

    // Four of the convolution's inputs. Past the batch's end the last token repeats.
    __device__ __forceinline__ float4 new_input(int token, int channel) const {
        return load4(op.qkv + size_t(first_token + min(token, op.tokens - 1)) * op.layout.channels() + channel);
    }

    // The same for a token that may lie before the batch.
    __device__ __forceinline__ float4 input(int token, int channel) const {
        if (token >= 0) {
            return new_input(token, channel);
        }
        const int channels = op.layout.channels();
        const float *stored = row + op.layout.inputs(control.half) + (conv_history + control.live + token) * channels;
        return control.live < 0 ? float4{} : load4(stored + channel);
    }
};

constexpr int prepare_warps = 10, prepare_piece = 8; // tokens that a warp convolves at a time

// Copies the inputs that the journal and the snapshots keep, as far as they lie among tokens `first` to `end`.
__device__ __forceinline__ void keep_inputs(const sequence_view &view, int channel, int first, int end) {
    const recurrent_layout &layout = view.op.layout;
#pragma unroll 1
    for (int s = -1; s < view.control.snapshots; s++) {
        const int until = s < 0 ? view.op.tokens : view.control.snapshot_after[s] + 1;
        const int from = (s < 0 ? view.plan.base_at : until) - conv_history;
        float *to = s < 0 ? view.row + layout.inputs(view.plan.half) : view.snapshot(s) + layout.inputs(0);
        for (int token = max(from, first); token < min(until, end); token++) {
            store4(to + (token - from) * layout.channels() + channel, view.input(token, channel));
        }
    }
}

// `vector` is 0 for the queries, 1 for the keys, and counts on through the key head's value heads.
__device__ __forceinline__ void convolve_piece(const sequence_view &view, int key_head, int vector, int first,
                                               run_vectors &vectors) {
    const recur_op &op = view.op;
    const int at = threadIdx.x % 32 * 4, channel = (vector * op.layout.key_heads + key_head) * delta_head + at;
    float4 taps[4], x[conv_history + prepare_piece];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        taps[i] = load4(op.conv + 4 * (channel + i));
    }
#pragma unroll
    for (int i = 0; i < prepare_piece; i++) {
        x[conv_history + i] = view.new_input(first + i, channel);
    }
#pragma unroll
    for (int i = 0; i < conv_history; i++) {
        x[i] = view.input(first + i - conv_history, channel);
    }
#pragma unroll
    for (int i = 0; i < prepare_piece; i++) {
        const int token = first + i;
        float4 v = convolve({x[i], x[i + 1], x[i + 2], x[i + 3]}, taps);
        if (vector >= 2) {
            if (token < op.tokens) {
                store4(op.out + size_t(view.first_token + token) * op.layout.value_heads * delta_head + channel -
                           2 * op.layout.key_heads * delta_head,
                       v);
            }
            continue;
        }
        v = times(unit_length(v, op.floor), token < op.tokens ? 1.0f : 0.0f);
        *reinterpret_cast<uint2 *>((vector ? vectors.keys : vectors.queries)[token % run_tokens] +
                                   at) = {pack_f16(v.x, v.y), pack_f16(v.z, v.w)};
        if (vector == 1 && token >= view.plan.base_at && token < op.tokens) {
            store4(view.entry(token) + key_head * delta_head + at, v);
        }
    }
    keep_inputs(view, channel, first == 0 ? -conv_history : first, first + prepare_piece);
}

// One warp, for one value head.
__device__ __forceinline__ void solve_run(const sequence_view &view, int head, int first, const run_vectors &vectors,
                                          float (&lower)[run_tokens][run_tokens], run_matrices &out) {
    const recur_op &op = view.op;
    const int lane = threadIdx.x % 32, own = lane % run_tokens, token = first + own;
    const int gate = (view.first_token + min(token, op.tokens - 1)) * op.layout.value_heads + head;
    const bool exists = token < op.tokens;
    const float beta = exists ? sigmoid(op.beta[gate]) : 0.0f;
    float log_decay = exists ? __fmul_rn(op.decay_rate[head], softplus(op.alpha[gate] + op.dt_bias[head])) : 0.0f;
    if (lane == own && exists && token >= view.plan.base_at) {
        view.entry(token)[op.layout.entry_decays() + head] = __expf(log_decay);
    }
    // A decay that leaves nothing either way must not swamp the later ones in the sum.
    log_decay = fmaxf(log_decay, -40.0f);
#pragma unroll
    for (int distance = 1; distance < run_tokens; distance *= 2) {
        const float earlier = __shfl_up_sync(whole_warp, log_decay, distance, run_tokens);
        log_decay += own >= distance ? earlier : 0.0f;
    }

    float keys[2][4] = {}, queries[2][4] = {};
#pragma unroll
    for (int at = 0; at < delta_head; at += 16) {
        const uint32_t right = operand_address(vectors.keys[0] + at, run_vectors::stride);
        uint32_t left[4];
        load_matrices(left, shared_address(vectors.keys[own] + at + lane / 16 * 8));
        multiply_16(keys, left, right);
        load_matrices(left, shared_address(vectors.queries[own] + at + lane / 16 * 8));
        multiply_16(queries, left, right);
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int t = lane / 4 + i / 2 % 2 * 8, s = i / 4 * 8 + lane % 4 * 2 + i % 2;
        const float between = __shfl_sync(whole_warp, log_decay, t) - __shfl_sync(whole_warp, log_decay, s);
        const float decay = s <= t ? __expf(between) : 0.0f;
        lower[t][s] = __shfl_sync(whole_warp, beta, t) * decay * keys[i / 4][i % 4];
        out.mix[t][s] = __float2half_rn(decay * queries[i / 4][i % 4]);
    }
    __syncwarp();
    float column[run_tokens];
#pragma unroll
    for (int t = 0; t < run_tokens; t++) {
        column[t] = t == own ? beta : 0.0f;
#pragma unroll
        for (int s = 0; s < t; s++) {
            column[t] = fmaf(-lower[t][s], column[s], column[t]);
        }
        if (lane == own) {
            out.solve[t][own] = __float2half_rn(column[t]);
            out.log_decay[own] = log_decay;
        }
    }
    __syncwarp();
}

// The assembler for newer cards needs more registers than two thread blocks leave.
#if __CUDA_ARCH__ >= 1000
constexpr int prepare_resident = 1;
#else
constexpr int prepare_resident = 2;
#endif

static __global__ void __launch_bounds__(32 * prepare_warps, prepare_resident)
    recur_prepare_kernel(const __grid_constant__ recur_op op, const prepared_runs runs) {
    constexpr int pieces = run_tokens / prepare_piece;
    __shared__ run_vectors vectors;
    __shared__ __align__(16) float lower[prepare_warps][run_tokens][run_tokens];
    const sequence_view view(op, blockIdx.z);
    const int key_head = blockIdx.x, first = blockIdx.y * run_tokens, run = blockIdx.z * gridDim.y + blockIdx.y;
    const int warp = threadIdx.x / 32, repeats = op.layout.value_heads / op.layout.key_heads;
#pragma unroll 1
    for (int task = warp; task < (2 + repeats) * pieces; task += prepare_warps) {
        convolve_piece(view, key_head, task / pieces, first + task % pieces * prepare_piece, vectors);
    }
    __syncthreads();
#pragma unroll 1
    for (int head = warp * op.layout.key_heads + key_head; head < op.layout.value_heads;
         head += prepare_warps * op.layout.key_heads) {
        solve_run(view, head, first, vectors, lower[warp], runs.matrices[run * op.layout.value_heads + head]);
    }
    uint4 *to = reinterpret_cast<uint4 *>(runs.vectors + run * op.layout.key_heads + key_head);
    for (int i = threadIdx.x; i < int(sizeof vectors / sizeof(uint4)); i += blockDim.x) {
        to[i] = reinterpret_cast<const uint4 *>(&vectors)[i];
    }
}

} // namespace ambient::cuda
