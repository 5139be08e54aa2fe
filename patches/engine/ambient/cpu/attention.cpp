// The CPU functions of attention. Sums are kept in double: they are the reference.
#include "ambient/cpu/cache.h"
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
    spread(out.data(), op.spreads_keys ? attention_head : 0, key_spread);
    return out;
}

// What one part reads of one key head.
struct cached_row {
    int key;
    head_vector keys, values;
};

AMBIENT_HOT void load_rows(const attend_op &op, const token_run &run, int kv_head, int part,
                           std::vector<cached_row> &rows) {
    const tile_walk walk = op.tokens > narrow_columns ? op.wide_walk(run, part, run.count) : op.narrow_walk(run, part);
    rows.resize(size_t(walk.count) * attention_tile);
    for (size_t i = 0; i < rows.size(); i++) {
        cached_row &row = rows[i];
        row.key = walk.first_key(int(i / attention_tile)) + int(i % attention_tile);
        const size_t head = op.head_at(run.stream, row.key, kv_head);
        load_head(op.formats.keys, op.k_cache + head * head_bytes(op.formats.keys), row.keys.data());
        load_head(op.formats.values, op.v_cache + head * head_bytes(op.formats.values), row.values.data());
    }
}

AMBIENT_HOT attention_part attend_to(const std::vector<cached_row> &rows, const attend_op &op, const token_run &run,
                                     int token, int head) {
    const float *query = op.q + (size_t(token) * op.heads + head) * attention_head;
    attention_part out = {{}, -INFINITY, 0, {}};
    std::vector<std::pair<const float *, double>> scores;
    scores.reserve(rows.size());
    for (const cached_row &row : rows) {
        const float mask = !op.runs ? half_floats()[op.mask[size_t(token) * op.keys + row.key]]
                           : row.key <= run.earlier + token - run.first ? 0
                                                                        : -INFINITY;
        if (mask != -INFINITY) {
            scores.emplace_back(row.values.data(), dot<attention_head>(query, row.keys.data()) * op.scale + mask);
            out.peak = std::max(out.peak, float(scores.back().second));
        }
    }
    double total = 0, values[attention_head] = {};
    for (const auto &[row, score] : scores) {
        const double weight = std::exp(score - out.peak);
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
            const size_t stored = op.cells[token] * op.kv_heads + head;
            const head_vector key = normalise_and_rotate(op, token, op.k + at, op.k_weight);
            head_vector value;
            std::copy_n(op.v + at, attention_head, value.begin());
            spread(value.data(), op.spreads_values ? attention_head : 0, value_spread);
            store_head(op.formats.keys, key.data(), op.k_cache + stored * head_bytes(op.formats.keys));
            store_head(op.formats.values, value.data(), op.v_cache + stored * head_bytes(op.formats.values));
        }
    }
}

void run(const attend_op &op, int thread, int threads) {
    const int group = op.heads / op.kv_heads;
    std::vector<cached_row> rows;
    for (int task = thread; task < op.streams * op.parts * op.kv_heads; task += threads) {
        const int kv_head = task % op.kv_heads, part = task / op.kv_heads % op.parts;
        const token_run run = op.run(task / op.kv_heads / op.parts);
        load_rows(op, run, kv_head, part, rows);
        for (int row = run.first * group; row < (run.first + run.count) * group; row++) {
            const int token = row / group, head = kv_head * group + row % group;
            op.out[(size_t(token) * op.heads + head) * op.parts + part] = attend_to(rows, op, run, token, head);
        }
    }
}

} // namespace ambient::cpu
