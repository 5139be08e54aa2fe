// The CPU function of the quantiser. Sums are kept in double: it is the reference.
#include "ambient/cpu/math.h"
#include "ambient/ops/ops.h"
#include "ggml.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ambient::cpu {
namespace {

void normalise(double *values, int count, const float *weight, float epsilon) {
    double squares = 0;
    for (int i = 0; i < count; i++) {
        squares += values[i] * values[i];
    }
    const double factor = 1 / std::sqrt(squares / count + epsilon);
    for (int i = 0; i < count; i++) {
        values[i] *= factor * weight[i];
    }
}

void join_head(double *out, const attention_part *parts, int count) {
    float peak = -INFINITY;
    for (int p = 0; p < count; p++) {
        peak = std::max(peak, parts[p].peak);
    }
    double total = 0;
    for (int p = 0; p < count; p++) {
        const double weight = parts[p].total > 0 ? std::exp(double(parts[p].peak) - peak) : 0;
        total += weight * parts[p].total;
        for (int i = 0; i < attention_head && weight > 0; i++) {
            out[i] += weight * parts[p].values[i];
        }
    }
    for (int i = 0; i < attention_head && total > 0; i++) {
        out[i] /= total;
    }
}

std::vector<double> run_prologue(const quantise_op &op, int column) {
    const size_t start = size_t(column) * op.width;
    std::vector<double> x(op.width);
    if (op.kind == prologue::attention_join) {
        const auto *parts = reinterpret_cast<const attention_part *>(op.x);
        for (int i = 0; i < op.width; i += attention_head) {
            join_head(&x[i], parts + (start + i) / attention_head * op.parts, op.parts);
        }
        spread(x.data(), op.is_spread ? op.width : 0, value_spread);
    } else {
        std::copy_n(op.x + start, op.width, x.begin());
    }
    if (op.kind == prologue::rms_norm) {
        normalise(x.data(), op.width, op.weight, op.epsilon);
    }
    for (int i = 0; i < op.width && op.kind == prologue::gated_norm; i += delta_head) {
        normalise(&x[i], delta_head, op.weight, op.epsilon);
    }
    for (int i = 0; i < op.width; i++) {
        if (op.kind == prologue::swiglu || op.kind == prologue::gated_norm) {
            x[i] *= op.gate[start + i] * sigmoid(op.gate[start + i]);
        } else if (op.kind == prologue::attention_gate || op.kind == prologue::attention_join) {
            x[i] *= sigmoid(op.gate[2 * start + i + (i / attention_head + 1) * attention_head]);
        }
    }
    return x;
}

void multiply_side(const quantise_op &op, int column, const std::vector<double> &x) {
    std::vector<float> weights(op.width);
    for (int index = 0; index < 2 * op.side_rows; index++) {
        const int matrix = index / op.side_rows, row = index % op.side_rows;
        const size_t start = size_t(row) * op.width;
        if (op.side_is_bf16) {
            ggml_bf16_to_fp32_row(static_cast<const ggml_bf16_t *>(op.side[matrix]) + start, weights.data(), op.width);
        } else {
            std::copy_n(static_cast<const float *>(op.side[matrix]) + start, op.width, weights.begin());
        }
        double sum = 0;
        for (int i = 0; i < op.width; i++) {
            sum += weights[i] * x[i];
        }
        op.side_out[(matrix * op.columns + column) * op.side_rows + row] = float(sum);
    }
}

void quantise_block(activation_record &record, const double *values, weight_format format) {
    double peak = 0;
    for (int e = 0; e < block_weights; e++) {
        peak = std::max(peak, std::abs(values[e]));
    }
    int32_t sum = 0;
    for (int e = 0; e < block_weights; e++) {
        sum += record.quants[slot_of(format, e)] = int8_t(peak > 0 ? std::lrint(values[e] * 127 / peak) : 0);
    }
    seal(record, format, float(peak / 127), sum);
}

void store_halves(const quantise_op &op, int column, const std::vector<double> &x) {
    for (int i = 0; i < op.width; i++) {
        half_record &record = static_cast<half_record *>(op.out)[size_t(i / block_weights) * op.columns + column];
        const float value = std::clamp(float(x[i]), -half_record::largest, half_record::largest);
        ggml_fp32_to_fp16_row(&value, record.values + slot_of(op.format, i % block_weights), 1);
    }
}

} // namespace

void run(const quantise_op &op, int thread, int threads) {
    for (int column = thread; column < op.columns; column += threads) {
        const std::vector<double> x = run_prologue(op, column);
        multiply_side(op, column, x);
        if (!is_ternary(op.format)) {
            store_halves(op, column, x);
            continue;
        }

        std::vector<double> z(op.width);
        for (int i = 0; i < op.width; i++) {
            z[i] = x[op.source_of(i)] * (op.signs ? op.signs[i] : 1);
        }
        spread(z.data(), op.width, op.hadamard);
        for (int block = 0; block < op.width / block_weights; block++) {
            quantise_block(static_cast<activation_record *>(op.out)[size_t(block) * op.columns + column],
                           &z[block * block_weights], op.format);
        }
    }
}

} // namespace ambient::cpu
