// The CPU function of the gated delta net. Sums are kept in double; the state is F32, as in the cache.
#include "ambient/cpu/math.h"
#include "ambient/ops/ops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace ambient::cpu {
namespace {

using head_vector = std::array<float, delta_head>;

// The one update, for new tokens and for replayed ones. Products of floats are exact in double, so it makes no
// difference whether a compiler fuses them.
void update(std::vector<float> &state, const float *key, const float *deltas, float decay) {
    for (int column = 0; column < delta_head; column++) {
        float *values = &state[column * delta_head];
        for (int i = 0; i < delta_head; i++) {
            values[i] = float(double(values[i]) * decay + double(key[i]) * deltas[column]);
        }
    }
}

class sequence {
  public:
    sequence(const recur_op &op, int index)
        : op(op), layout(op.layout), control(op.control[index]), first_token(control.first_token),
          row(op.cache + size_t(control.row) * layout.row_floats()), plan(op.plan(control)) {}

    AMBIENT_HOT void run_head(int head) const {
        const int key_head = head % layout.key_heads, offset = head * delta_head * delta_head;
        std::vector<float> state(delta_head * delta_head);
        if (control.live >= 0) {
            std::copy_n(row + offset, state.size(), state.begin());
        }
        for (int index = 0; index < control.live; index++) {
            const float *entry = row + layout.journal(control.half) + index * layout.entry_floats();
            update(state, entry + key_head * delta_head, entry + layout.entry_deltas() + head * delta_head,
                   entry[layout.entry_decays() + head]);
        }
        for (int token = 0; token <= control.tokens; token++) {
            if (plan.stores_base && token == plan.base_at) {
                std::copy(state.begin(), state.end(), row + offset);
            }
            if (token < control.tokens) {
                step(state, head, token);
            }
            for (int s = 0; s < control.snapshots; s++) {
                if (control.snapshot_after[s] == token) {
                    std::copy(state.begin(), state.end(), snapshot(s) + offset);
                }
            }
        }
    }

    void store_inputs() const {
        const int first = plan.stores_base ? plan.base_at - conv_history : 0;
        copy_inputs(row + layout.inputs(plan.half) + (first - plan.base_at + conv_history) * layout.channels(), first,
                    control.tokens - first);
        for (int s = 0; s < control.snapshots; s++) {
            copy_inputs(snapshot(s) + layout.inputs(0), control.snapshot_after[s] + 1 - conv_history, conv_history);
        }
    }

  private:
    const recur_op &op;
    const recurrent_layout &layout;
    const sequence_control &control;
    const size_t first_token;
    float *const row;
    const journal_plan plan;

    float *snapshot(int index) const {
        return control.snapshot_to[index] + size_t(op.layer) * layout.snapshot_floats();
    }

    float input(int token, int channel) const {
        if (token >= 0) {
            return op.qkv[(first_token + token) * layout.channels() + channel];
        }
        const int stored = conv_history + control.live + token;
        return control.live < 0 ? 0 : row[layout.inputs(control.half) + stored * layout.channels() + channel];
    }

    void copy_inputs(float *to, int first, int count) const {
        for (int i = 0; i < count * layout.channels(); i++) {
            to[i] = input(first + i / layout.channels(), i % layout.channels());
        }
    }

    // Heads are numbered through the queries, the keys and the values.
    head_vector convolve(int token, int head) const {
        head_vector out;
        for (int i = 0; i < delta_head; i++) {
            const int channel = head * delta_head + i;
            double sum = 0;
            for (int tap = 0; tap <= conv_history; tap++) {
                sum += double(op.conv[channel * (conv_history + 1) + tap]) * input(token - conv_history + tap, channel);
            }
            out[i] = float(sum * sigmoid(sum));
        }
        return out;
    }

    head_vector unit_length(head_vector v) const {
        const double length =
            std::sqrt(std::max<double>(dot<delta_head>(v.data(), v.data()) + op.floor.added, op.floor.least));
        for (float &value : v) {
            value = float(value / length);
        }
        return v;
    }

    void step(std::vector<float> &state, int head, int token) const {
        const int key_head = head % layout.key_heads;
        const head_vector query = unit_length(convolve(token, key_head));
        const head_vector key = unit_length(convolve(token, layout.key_heads + key_head));
        const head_vector value = convolve(token, 2 * layout.key_heads + head);
        const size_t gate = (first_token + token) * layout.value_heads + head;
        const double alpha = double(op.alpha[gate]) + op.dt_bias[head], beta = sigmoid(op.beta[gate]);
        const float decay = float(std::exp(op.decay_rate[head] * (alpha > 20 ? alpha : std::log1p(std::exp(alpha)))));

        head_vector deltas;
        for (int column = 0; column < delta_head; column++) {
            deltas[column] =
                float((value[column] - decay * dot<delta_head>(&state[column * delta_head], key.data())) * beta);
        }
        update(state, key.data(), deltas.data(), decay);
        for (int column = 0; column < delta_head; column++) {
            op.out[gate * delta_head + column] =
                float(dot<delta_head>(&state[column * delta_head], query.data()) / std::sqrt(double(delta_head)));
        }

        if (token >= plan.base_at) {
            float *entry = row + layout.journal(plan.half) + (token - plan.base_at) * layout.entry_floats();
            if (head == key_head) {
                std::copy(key.begin(), key.end(), entry + key_head * delta_head);
            }
            std::copy(deltas.begin(), deltas.end(), entry + layout.entry_deltas() + head * delta_head);
            entry[layout.entry_decays() + head] = decay;
        }
    }
};

} // namespace

void run(const recur_op &op, int thread, int threads) {
    for (int task = thread; task < op.sequences * op.layout.value_heads; task += threads) {
        const sequence current(op, task / op.layout.value_heads);
        const int head = task % op.layout.value_heads;
        current.run_head(head);
        if (head == 0) {
            current.store_inputs();
        }
    }
}

} // namespace ambient::cpu
