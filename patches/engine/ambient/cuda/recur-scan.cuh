// The gated delta net for wide batches, second half: the state passes through the prepared runs on the tensor cores.
//
// A warp keeps 16 state columns of one head in F32 accumulators, and rounds them to F16 only where they are read.
// Everything is transposed, so that one product's result is laid out as the next one's first operand.
#pragma once

#include "ambient/cuda/recur-prepare.cuh"

namespace ambient::cuda {

constexpr int scan_warps = 4, scan_columns = 16 * scan_warps, scan_stages = 3;

struct scan_stage {
    run_vectors vectors;
    run_matrices matrices;
    float values[run_tokens][scan_columns + 4]; // padded against bank conflicts
};

// What a thread block needs of the journal's entries.
struct scan_entries {
    float keys[run_tokens][delta_head], deltas[run_tokens][scan_columns], decays[run_tokens];
};
static_assert(sizeof(scan_entries) <= sizeof(scan_stage));

// Value i of an accumulator is state column g + 8 * (i / 2) of the warp's; and key element, or token, 2 * c + i % 2 of
// eight.
struct scanned_state {
    static constexpr int eights = delta_head / 8;
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4;
    float values[eights][4] = {};

    __device__ __forceinline__ float2 &place(float *first_column, int eight, int r) const {
        return *reinterpret_cast<float2 *>(first_column + (g + 8 * r) * delta_head + 8 * eight + 2 * c);
    }

    __device__ __forceinline__ void load(float *first_column) {
#pragma unroll
        for (int i = 0; i < 2 * eights; i++) {
            const float2 pair = place(first_column, i / 2, i % 2);
            values[i / 2][i % 2 * 2] = pair.x, values[i / 2][i % 2 * 2 + 1] = pair.y;
        }
    }

    // With the instructions of state_share::update.
    __device__ __forceinline__ void replay(const float *key, const float *deltas, float decay) {
#pragma unroll
        for (int i = 0; i < 4 * eights; i++) {
            float &value = values[i / 4][i % 4];
            value = fmaf(key[i / 4 * 8 + 2 * c + i % 2], deltas[g + i % 4 / 2 * 8], __fmul_rn(value, decay));
        }
    }

    // Calls visit(eight, values) with the state after the run's first `count` tokens, which is at least one.
    template <typename Visit>
    __device__ __forceinline__ void after(int count, const scan_stage &stage, const float (&deltas)[2][4],
                                          Visit visit) {
        const float last = stage.matrices.log_decay[count - 1], decay = __expf(last);
        float weighted[2][4];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int t = i / 4 * 8 + 2 * c + i % 2;
            weighted[i / 4][i % 4] =
                deltas[i / 4][i % 4] * __expf(t < count ? last - stage.matrices.log_decay[t] : -INFINITY);
        }
        uint32_t left[4];
        as_operand(left, weighted[0], weighted[1]);
#pragma unroll
        for (int eight = 0; eight < eights; eight += 2) {
            uint32_t keys[4];
            load_matrices_transposed(
                keys, shared_address(stage.vectors.keys[threadIdx.x % 16] + 8 * eight + threadIdx.x % 32 / 16 * 8));
#pragma unroll
            for (int h = 0; h < 2; h++) {
                const float (&old)[4] = values[eight + h];
                float next[4] = {old[0] * decay, old[1] * decay, old[2] * decay, old[3] * decay};
                mma_f16(next, left, {keys[2 * h], keys[2 * h + 1]});
                visit(eight + h, next);
            }
        }
    }

    __device__ __forceinline__ static void as_operand(uint32_t (&to)[4], const float (&low)[4],
                                                      const float (&high)[4]) {
        to[0] = pack_f16(low[0], low[1]), to[1] = pack_f16(low[2], low[3]);
        to[2] = pack_f16(high[0], high[1]), to[3] = pack_f16(high[2], high[3]);
    }
};

template <typename T> __device__ __forceinline__ void request_whole(T &to, const T &from) {
#pragma unroll
    for (int first = 0; first < int(sizeof(T)); first += 32 * scan_warps * 16) {
        if (const int at = first + threadIdx.x * 16; at < int(sizeof(T))) {
            copy_async(shared_address(&to) + at, reinterpret_cast<const uint8_t *>(&from) + at);
        }
    }
}

__device__ __forceinline__ void replay_journal(scanned_state &state, const sequence_view &view, int head,
                                               int first_column, scan_entries &entries) {
    const recurrent_layout &layout = view.op.layout;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, live = view.control.live;
    for (int first = 0; first < live; first += run_tokens) {
        const int count = min(run_tokens, live - first);
        for (int i = warp; i < count; i += scan_warps) {
            const float *entry = view.row + layout.journal(view.control.half) + (first + i) * layout.entry_floats();
            copy_async(shared_address(entries.keys[i] + 4 * lane),
                       entry + head % layout.key_heads * delta_head + 4 * lane);
            copy_async<8>(shared_address(entries.deltas[i] + 2 * lane),
                          entry + layout.entry_deltas() + first_column + 2 * lane);
            if (lane == 0) {
                copy_async<4>(shared_address(entries.decays + i), entry + layout.entry_decays() + head);
            }
        }
        commit_copies();
        await_copies<0>();
        __syncthreads();
        for (int i = 0; i < count; i++) {
            state.replay(entries.keys[i], entries.deltas[i] + 16 * warp, entries.decays[i]);
        }
        __syncthreads();
    }
}

static __global__ void __launch_bounds__(32 * scan_warps, 2)
    recur_scan_kernel(const __grid_constant__ recur_op op, const prepared_runs runs) {
    __shared__ scan_stage stages[scan_stages];
    const sequence_view view(op, blockIdx.y);
    const recurrent_layout layout = op.layout;
    const int first_column = blockIdx.x * scan_columns, head = first_column / delta_head;
    const int own = threadIdx.x / 32 * 16, run_count = ceil_div(op.tokens, run_tokens);
    const int token_floats = layout.value_heads * delta_head, state_at = (first_column + own) * delta_head;
    float *const out = op.out + size_t(view.first_token) * token_floats + first_column;

    const auto request = [&](int run, scan_stage &to) {
        if (run < run_count) {
            const int index = blockIdx.y * run_count + run, piece = threadIdx.x % (scan_columns / 4) * 4;
            request_whole(to.vectors, runs.vectors[index * layout.key_heads + head % layout.key_heads]);
            request_whole(to.matrices, runs.matrices[index * layout.value_heads + head]);
#pragma unroll
            for (int first = 0; first < run_tokens; first += 8) {
                const int t = first + threadIdx.x / (scan_columns / 4), token = run * run_tokens + t;
                if (token < op.tokens) {
                    copy_async(shared_address(to.values[t] + piece), out + size_t(token) * token_floats + piece);
                }
            }
        }
        commit_copies();
    };
    for (int run = 0; run < scan_stages - 1; run++) {
        request(run, stages[run]);
    }
    scanned_state state;
    if (view.control.live >= 0) {
        state.load(view.row + state_at);
        replay_journal(state, view, head, first_column, reinterpret_cast<scan_entries &>(stages[scan_stages - 1]));
    }

    // Only a journal deeper than the batch has its base before the first token.
    if (view.plan.base_at == 0) {
#pragma unroll
        for (int i = 0; i < 2 * state.eights; i++) {
            state.place(view.row + state_at, i / 2, i % 2) = {state.values[i / 2][i % 2 * 2],
                                                              state.values[i / 2][i % 2 * 2 + 1]};
        }
    }
    const int snapshots = view.control.snapshots;
    int snapshot = 0, snapshot_end = snapshots > 0 ? view.control.snapshot_after[0] + 1 : INT32_MAX;
    int base_end = view.plan.base_at > 0 ? view.plan.base_at : INT32_MAX;
#pragma unroll 1
    for (int run = 0, at = 0; run < run_count; run++, at = at + 1 == scan_stages ? 0 : at + 1) {
        await_copies<scan_stages - 2>();
        __syncthreads();
        request(run + scan_stages - 1, stages[at == 0 ? scan_stages - 1 : at - 1]);
        const scan_stage &stage = stages[at];
        const int first = run * run_tokens, count = op.tokens - first;

        float known[2][4] = {}, results[2][4] = {}, deltas[2][4] = {};
        uint32_t left[4];
#pragma unroll
        for (int eight = 0; eight < state.eights; eight += 2) {
            state.as_operand(left, state.values[eight], state.values[eight + 1]);
            multiply_16(known, left, operand_address(stage.vectors.keys[0] + 8 * eight, run_vectors::stride));
            multiply_16(results, left, operand_address(stage.vectors.queries[0] + 8 * eight, run_vectors::stride));
        }
        const auto token_of = [&](int i) { return i / 4 * 8 + 2 * state.c + i % 2; };
        const auto column_of = [&](int i) { return own + state.g + i % 4 / 2 * 8; };
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float decay = __expf(stage.matrices.log_decay[token_of(i)]);
            const float missing = fmaf(-decay, known[i / 4][i % 4], stage.values[token_of(i)][column_of(i)]);
            known[i / 4][i % 4] = token_of(i) < count ? missing : 0.0f;
            results[i / 4][i % 4] *= decay;
        }
        state.as_operand(left, known[0], known[1]);
        multiply_16(deltas, left, operand_address(stage.matrices.solve[0], run_tokens));
        state.as_operand(left, deltas[0], deltas[1]);
        multiply_16(results, left, operand_address(stage.matrices.mix[0], run_tokens));

        if (first + run_tokens > view.plan.base_at) {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const int token = first + token_of(i);
                store_if(view.entry(token) + layout.entry_deltas() + first_column + column_of(i), deltas[i / 4][i % 4],
                         token >= view.plan.base_at && token < op.tokens);
            }
        }
        while (min(base_end, snapshot_end) <= first + run_tokens) {
            const bool is_base = base_end <= snapshot_end;
            float *to = (is_base ? view.row : view.snapshot(snapshot)) + state_at;
            state.after(min(base_end, snapshot_end) - first, stage, deltas, [&](int eight, const float (&next)[4]) {
                state.place(to, eight, 0) = {next[0], next[1]};
                state.place(to, eight, 1) = {next[2], next[3]};
            });
            if (is_base) {
                base_end = INT32_MAX;
            } else {
                snapshot_end = ++snapshot < snapshots ? view.control.snapshot_after[snapshot] + 1 : INT32_MAX;
            }
        }
        state.after(run_tokens, stage, deltas, [&](int eight, const float (&next)[4]) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                state.values[eight][i] = next[i];
            }
        });
#pragma unroll
        for (int i = 0; i < 8; i++) {
            store_if(out + size_t(first + token_of(i)) * token_floats + column_of(i),
                     results[i / 4][i % 4] * rsqrtf(delta_head), token_of(i) < count);
        }
    }
}

} // namespace ambient::cuda
