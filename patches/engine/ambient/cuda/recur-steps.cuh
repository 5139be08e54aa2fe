// A whole gated delta net layer in one launch, for narrow batches: convolution, norms, gates, journal replay and the
// recurrence.
//
// A thread block keeps 32 state columns of one head in registers, eight columns to a warp. It alternates between
// preparing a run of tokens, a warp to each, and stepping through them while the next run's inputs arrive. Every token
// goes through the same instructions wherever it stands in a batch, so the state does not depend on how a sequence was
// cut up.
#pragma once

#include "ambient/cuda/launch.cuh"
#include "ambient/cuda/math.cuh"
#include "ambient/ops/ops.h"

namespace ambient::cuda {

constexpr int recur_warps = 4;
constexpr int recur_columns = 32;
constexpr int recur_slices = delta_head / recur_columns;
constexpr int recur_run = 16;

// Two columns by 16 rows. Eight neighbouring lanes share the columns; their rows interleave in fours.
struct state_share {
    float4 values[2][4];

    __device__ __forceinline__ static void load_rows(float4 (&to)[4], const float *column) {
#pragma unroll
        for (int r = 0; r < 4; r++) {
            to[r] = load4(column + 32 * r + threadIdx.x % 8 * 4);
        }
    }

    __device__ __forceinline__ void store(float *first_column) const {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            store4(first_column + 32 * i + threadIdx.x % 8 * 4, values[i / 4][i % 4]);
        }
    }

    __device__ __forceinline__ float2 project(const float4 (&onto)[4]) const {
        float sums[2];
#pragma unroll
        for (int j = 0; j < 2; j++) {
            const float low = dot(values[j][1], onto[1], dot(values[j][0], onto[0]));
            sums[j] = lane_sum<8>(low + dot(values[j][3], onto[3], dot(values[j][2], onto[2])));
        }
        return {sums[0], sums[1]};
    }

    // The one update, for new tokens and for replayed ones.
    __device__ __forceinline__ void update(const float4 (&key)[4], float2 delta, float decay) {
#pragma unroll
        for (int r = 0; r < 4; r++) {
            values[0][r] = fma4(key[r], delta.x, times(values[0][r], decay));
            values[1][r] = fma4(key[r], delta.y, times(values[1][r], decay));
        }
    }
};

// What one thread block needs of one token: before the convolution, after it, or from the journal.
struct alignas(16) token_share {
    float query[delta_head];
    float key[delta_head];
    float value[recur_columns]; // the delta, in a journal entry
    float decay;                // alpha, before the convolution
    float beta;

    __device__ __forceinline__ float2 my_values() const {
        return *reinterpret_cast<const float2 *>(value + threadIdx.x / 8 * 2);
    }
};

// Of four consecutive token_shares.
__device__ __forceinline__ float4 convolve(const float *first_row, const float4 (&taps)[4]) {
    float4 x[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        x[i] = load4(first_row + i * sizeof(token_share) / sizeof(float));
    }
    return convolve(x, taps);
}

// Where a thread block's share lies among the convolution's channels.
struct channel_share {
    int query, key, value;
    bool owns_keys; // one of the blocks that read the same queries and keys stores them

    __device__ __forceinline__ void request(token_share &to, const float *channels) const {
        const int at = threadIdx.x % 32 * 4;
        copy_async(shared_address(to.query + at), channels + query + at);
        copy_async(shared_address(to.key + at), channels + key + at);
        if (at < recur_columns) {
            copy_async(shared_address(to.value + at), channels + value + at);
        }
    }

    __device__ __forceinline__ void store(float *channels, const token_share &from) const {
        if (owns_keys) {
            channels[query + threadIdx.x] = from.query[threadIdx.x];
            channels[key + threadIdx.x] = from.key[threadIdx.x];
        }
        if (threadIdx.x < recur_columns) {
            channels[value + threadIdx.x] = from.value[threadIdx.x];
        }
    }
};

static __global__ void __launch_bounds__(32 * recur_warps, 2) recur_steps_kernel(const recur_op op) {
    __shared__ token_share raw[conv_history + recur_run], prepared[recur_run + 1];
    const recurrent_layout layout = op.layout;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, channels = layout.channels();
    const int head = blockIdx.x / recur_slices, slice = blockIdx.x % recur_slices, key_head = head % layout.key_heads;
    const int first_column = head * delta_head + slice * recur_columns, column = first_column + threadIdx.x / 8 * 2;
    const channel_share mine = {key_head * delta_head, (layout.key_heads + key_head) * delta_head,
                                2 * layout.key_heads * delta_head + first_column, slice == 0 && head == key_head};

    const sequence_control &control = op.control[blockIdx.y];
    const int half = control.half, live = control.live, snapshots = control.snapshots;
    const int first_token = control.first_token, tokens = control.tokens;
    const auto [next_half, base_at, stores_base] = op.plan(control);
    float *const row = op.cache + size_t(control.row) * layout.row_floats();

    // Everything is asked for before anything is awaited: at decode widths this kernel is all latency.
    float4 q_taps[4], k_taps[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        q_taps[i] = load4(op.conv + 4 * (mine.query + 4 * lane + i));
        k_taps[i] = load4(op.conv + 4 * (mine.key + 4 * lane + i));
    }
    const float4 v_taps = load4(op.conv + 4 * (mine.value + lane));
    const float dt_bias = op.dt_bias[head], decay_rate = op.decay_rate[head];

    const auto request_tokens = [&](int start, int from) {
        for (int token = from + warp; token < min(start + recur_run, tokens); token += recur_warps) {
            token_share &to = raw[token - start + conv_history];
            mine.request(to, op.qkv + size_t(first_token + token) * channels);
            if (lane < 2) {
                const float *gates = lane == 0 ? op.alpha : op.beta;
                copy_async<4>(shared_address(&to.decay + lane),
                              gates + (first_token + token) * layout.value_heads + head);
            }
        }
    };
    const auto request_entries = [&](int first) {
        for (int index = first + warp; index < min(first + recur_run, live); index += recur_warps) {
            const float *entry = row + layout.journal(half) + index * layout.entry_floats();
            token_share &to = prepared[index - first];
            copy_async(shared_address(to.key + 4 * lane), entry + key_head * delta_head + 4 * lane);
            copy_async<4>(shared_address(to.value + lane), entry + layout.entry_deltas() + first_column + lane);
            if (lane == 0) {
                copy_async<4>(shared_address(&to.decay), entry + layout.entry_decays() + head);
            }
        }
    };
    const auto await_requests = [] {
        commit_copies();
        await_copies<0>();
        __syncthreads();
    };
    request_tokens(0, 0);
    request_entries(0);
    state_share state = {};
    if (live >= 0) {
        if (warp < conv_history) {
            mine.request(raw[warp], row + layout.inputs(half) + (live + warp) * channels);
        }
        state_share::load_rows(state.values[0], row + column * delta_head);
        state_share::load_rows(state.values[1], row + (column + 1) * delta_head);
    } else if (warp < conv_history) {
        store4(raw[warp].query + 4 * lane, {});
        store4(raw[warp].key + 4 * lane, {});
        raw[warp].value[lane] = 0.0f;
    }

    float4 key[4];
    for (int first = 0; first < live; first += recur_run) {
        await_requests();
        for (int index = 0; index < min(recur_run, live - first); index++) {
            state_share::load_rows(key, prepared[index].key);
            state.update(key, prepared[index].my_values(), prepared[index].decay);
        }
        __syncthreads();
        request_entries(first + recur_run);
    }

    int snapshot = 0, snapshot_after = snapshots > 0 ? control.snapshot_after[0] : -1;
    const auto snapshot_start = [&](int index) {
        return control.snapshot_to[index] + size_t(op.layer) * layout.snapshot_floats();
    };
    float *out = op.out + size_t(first_token) * layout.value_heads * delta_head + column;
    for (int start = 0; start < tokens; start += recur_run) {
        const int count = min(recur_run, tokens - start), end = start + count;
        await_requests();
#pragma unroll 2
        for (int i = warp; i < count; i += recur_warps) {
            const token_share *in = raw + i;
            const float4 query = unit_length(convolve(in->query + 4 * lane, q_taps), op.floor);
            const float4 unit_key = unit_length(convolve(in->key + 4 * lane, k_taps), op.floor);
            const float value =
                dot({in[0].value[lane], in[1].value[lane], in[2].value[lane], in[3].value[lane]}, v_taps);
            const float alpha = in[3].decay + dt_bias, beta = sigmoid(in[3].beta);
            const float decay = __expf(__fmul_rn(decay_rate, softplus(alpha)));
            store4(prepared[i].query + 4 * lane, times(query, rsqrtf(delta_head)));
            store4(prepared[i].key + 4 * lane, unit_key);
            prepared[i].value[lane] = __fmul_rn(value, sigmoid(value));
            if (lane == 0) {
                prepared[i].decay = decay;
                prepared[i].beta = beta;
            }
        }
        // Raw row i is token start + i - conv_history.
        for (int i = stores_base ? max(base_at - start, 0) : conv_history; i < count + conv_history; i++) {
            mine.store(row + layout.inputs(next_half) + (start + i - base_at) * channels, raw[i]);
        }
        for (int s = snapshot; s < snapshots && control.snapshot_after[s] < end; s++) {
            for (int i = 0; i < conv_history; i++) {
                mine.store(snapshot_start(s) + layout.inputs(0) + i * channels,
                           raw[control.snapshot_after[s] - start + 1 + i]);
            }
        }
        __syncthreads();
        if (end < tokens) {
            request_tokens(end, end - conv_history);
        }

        // The next key is projected along with this query, so that their reductions overlap. After the run's last
        // token that key is stale, and its result unused.
        state_share::load_rows(key, prepared[0].key);
        float2 known = state.project(key);
        const auto step = [&](int i) {
            const token_share &token = prepared[i];
            const float2 value = token.my_values();
            const float2 delta = {__fmul_rn(fmaf(-token.decay, known.x, value.x), token.beta),
                                  __fmul_rn(fmaf(-token.decay, known.y, value.y), token.beta)};
            float4 query[4];
            state_share::load_rows(query, token.query);
            state.update(key, delta, token.decay);
            state_share::load_rows(key, prepared[i + 1].key);
            known = state.project(key);
            const float2 result = state.project(query);
            if (lane % 8 == 0) {
                *reinterpret_cast<float2 *>(out) = result;
            }
            out += layout.value_heads * delta_head;
            return delta;
        };
        if (count == recur_run && end <= base_at && (snapshot_after < 0 || snapshot_after >= end)) {
#pragma unroll 4
            for (int i = 0; i < recur_run; i++) {
                step(i);
            }
            continue;
        }
        for (int token = start; token < end; token++) {
            if (stores_base && token == base_at) {
                state.store(row + column * delta_head);
            }
            const float2 delta = step(token - start);
            if (token >= base_at) {
                float *entry = row + layout.journal(next_half) + (token - base_at) * layout.entry_floats();
                if (lane % 8 == 0) {
                    *reinterpret_cast<float2 *>(entry + layout.entry_deltas() + column) = delta;
                }
                if (slice == 0 && threadIdx.x == 0) {
                    entry[layout.entry_decays() + head] = prepared[token - start].decay;
                }
                if (mine.owns_keys) {
                    entry[key_head * delta_head + threadIdx.x] = prepared[token - start].key[threadIdx.x];
                }
            }
            if (token == snapshot_after) {
                state.store(snapshot_start(snapshot) + column * delta_head);
                snapshot_after = ++snapshot < snapshots ? control.snapshot_after[snapshot] : -1;
            }
        }
    }
    if (base_at == tokens) {
        state.store(row + column * delta_head);
    }
}

inline void launch_stepwise(const recur_op &op, const launch_target &target) {
    static_assert(32 * recur_warps == delta_head, "a thread journals each element of the key");
    launch<recur_steps_kernel>(target, dim3(op.layout.value_heads * recur_slices, op.sequences), 32 * recur_warps, 0,
                               op);
}

} // namespace ambient::cuda
