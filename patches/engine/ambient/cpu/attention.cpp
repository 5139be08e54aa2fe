// The CPU functions of narrow-batch attention. Sums are kept in double: they are the reference.
#include "ambient/cpu/math.h"
#include "ambient/ops/ops.h"
#include "ggml.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace ambient::cpu {
namespace {

using head_vector = std::array<float, attention_head>;

head_vector normalise_and_rotate(const rotate_op &op, int token, const float *x, const float *weight) {
    double squares = 0;
    for (int i = 0; i < attention_head; i++) {
        squares += double(x[i]) * x[i];
    }
    head_vector out;
    for (int i = 0; i < attention_head; i++) {
        out[i] = float(double(x[i]) * weight[i] / std::sqrt(squares / attention_head + op.epsilon));
    }
    const int pairs = op.rotated / 2;
    for (int pair = 0; pair < pairs; pair++) {
        const double angle = op.positions[op.plane_of(pair) * op.tokens + token] * std::pow(op.frequency_step, pair);
        const double first = out[pair], second = out[pair + pairs];
        out[pair] = float(first * std::cos(angle) - second * std::sin(angle));
        out[pair + pairs] = float(first * std::sin(angle) + second * std::cos(angle));
    }
    return out;
}

AMBIENT_HOT attention_part attend_to_part(const attend_op &op, const token_run &run, int token, int head, int part) {
    const float *const halves = half_floats();
    const float *query = op.q + (size_t(token) * op.heads + head) * attention_head;
    const auto load = [&](const uint16_t *cache, int key) {
        const size_t cell = size_t(key) * op.kv_heads + head / (op.heads / op.kv_heads);
        const uint16_t *stored = cache + run.stream * op.stream_stride + cell * attention_head;
        head_vector row;
        std::transform(stored, stored + attention_head, row.begin(), [&](uint16_t bits) { return halves[bits]; });
        return row;
    };

    attention_part out = {{}, -INFINITY, 0, {}};
    std::vector<std::pair<int, double>> scores;
    const int keys = op.runs ? run.earlier + token - run.first + 1 : op.keys;
    for (int first = part * attention_tile; first < keys; first += op.parts * attention_tile) {
        for (int key = first; key < std::min(first + attention_tile, keys); key++) {
            const float mask = op.runs ? 0 : halves[op.mask[size_t(token) * op.keys + key]];
            if (mask != -INFINITY) {
                scores.emplace_back(key, dot<attention_head>(query, load(op.k_cache, key).data()) * op.scale + mask);
                out.peak = std::max(out.peak, float(scores.back().second));
            }
        }
    }
    double total = 0, values[attention_head] = {};
    for (const auto &[key, score] : scores) {
        const double weight = std::exp(score - out.peak);
        const head_vector row = load(op.v_cache, key);
        total += weight;
        for (int i = 0; i < attention_head; i++) {
            values[i] += weight * row[i];
        }
    }
    std::copy_n(values, attention_head, out.values);
    out.total = float(total);
    return out;
}

} // namespace

void run(const rotate_op &op, int thread, int threads) {
    for (int token = thread; token < op.tokens; token += threads) {
        for (int head = 0; head < op.heads; head++) {
            const size_t at = (size_t(token) * op.heads + head) * attention_head;
            const head_vector query = normalise_and_rotate(op, token, op.q + 2 * at, op.q_weight);
            std::copy(query.begin(), query.end(), op.out + at);
        }
        for (int head = 0; head < op.kv_heads; head++) {
            const size_t at = (size_t(token) * op.kv_heads + head) * attention_head;
            const size_t cell = (op.cells[token] * op.kv_heads + head) * attention_head;
            const head_vector key = normalise_and_rotate(op, token, op.k + at, op.k_weight);
            ggml_fp32_to_fp16_row(key.data(), op.k_cache + cell, attention_head);
            ggml_fp32_to_fp16_row(op.v + at, op.v_cache + cell, attention_head);
        }
    }
}

void run(const attend_op &op, int thread, int threads) {
    for (int index = 0; index < op.streams; index++) {
        const token_run run = op.run(index);
        for (int task = run.first * op.heads + thread; task < (run.first + run.count) * op.heads; task += threads) {
            for (int part = 0; part < op.parts; part++) {
                op.out[size_t(task) * op.parts + part] =
                    attend_to_part(op, run, task / op.heads, task % op.heads, part);
            }
        }
    }
}

} // namespace ambient::cpu
