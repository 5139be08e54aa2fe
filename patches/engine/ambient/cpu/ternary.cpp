// The CPU functions of the quantiser and the ternary product. Sums are kept in double: they are the reference.
#include "ambient/cpu/math.h"
#include "ambient/ops/ops.h"
#include "ggml.h"

#include <algorithm>
#include <cmath>
#include <cstring>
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
        for (int i = 0; i < attention_head; i++) {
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
    seal(record, float(peak / 127), sum);
}

template <int Bytes, int Digits> void unpack_base3(const uint8_t *bytes, int16_t *levels) {
    uint16_t fractions[Bytes];
    std::copy_n(bytes, Bytes, fractions);
    for (int n = 0; n < Digits; n++) {
#pragma GCC unroll 1 // left as a loop, it is vectorised
        for (int m = 0; m < Bytes; m++) {
            const uint16_t tripled = fractions[m] * 3;
            levels[n * Bytes + m] = int16_t(tripled / 256 - 1);
            fractions[m] = tripled % 256;
        }
    }
}

// Returns the block's scale.
float unpack_block(weight_format format, const uint8_t *block, int16_t *levels) {
    ggml_fp16_t scale;
    if (format == weight_format::ptq1_0) {
        unpack_base3<16, 5>(block, levels);
        unpack_base3<8, 5>(block + 16, levels + 80);
        unpack_base3<2, 4>(block + 24, levels + 120);
        std::memcpy(&scale, block + 26, sizeof scale);
    } else {
        for (int m = 0; m < block_weights / 4; m++) {
            for (int n = 0; n < 4; n++) {
                levels[4 * m + n] = int16_t((block[2 + m] >> 2 * n & 3) - 1);
            }
        }
        std::memcpy(&scale, block, sizeof scale);
    }
    return ggml_fp16_to_fp32(scale);
}

AMBIENT_HOT void multiply_row(const project_op &op, const uint8_t *row, const int16_t *quants, double *sums) {
    std::fill_n(sums, op.columns, 0);
    for (int block = 0; block < op.width / block_weights; block++) {
        int16_t levels[block_weights];
        const double scale = unpack_block(op.format, row + block * block_bytes(op.format), levels);
        for (int column = 0; column < op.columns; column++) {
            const size_t record = size_t(block) * op.columns + column;
            int32_t dot = 0;
            for (int e = 0; e < block_weights; e++) {
                dot += levels[e] * quants[record * block_weights + e];
            }
            sums[column] += scale * op.in[record].scale * dot;
        }
    }
}

} // namespace

void run(const quantise_op &op, int thread, int threads) {
    for (int column = thread; column < op.columns; column += threads) {
        const std::vector<double> x = run_prologue(op, column);
        multiply_side(op, column, x);

        std::vector<double> z(op.width);
        for (int i = 0; i < op.width; i++) {
            z[i] = x[op.source_of(i)] * (op.signs ? op.signs[i] : 1) / std::sqrt(double(op.hadamard));
        }
        for (int distance = 1; distance < op.hadamard; distance *= 2) {
            for (int start = 0; start < op.width; start += 2 * distance) {
                for (int i = start; i < start + distance; i++) {
                    const double first = z[i], second = z[i + distance];
                    z[i] = first + second;
                    z[i + distance] = first - second;
                }
            }
        }
        for (int block = 0; block < op.width / block_weights; block++) {
            quantise_block(op.out[size_t(block) * op.columns + column], &z[block * block_weights], op.format);
        }
    }
}

void run(const project_op &op, int thread, int threads) {
    std::vector<int16_t> quants(size_t(op.width) * op.columns); // [block][column][element]
    for (size_t i = 0; i < quants.size(); i++) {
        quants[i] = op.in[i / block_weights].quants[slot_of(op.format, int(i % block_weights))];
    }

    std::vector<double> sums(op.columns);
    size_t first_result = 0;
    for (int matrix = 0; matrix < max_matrices; matrix++) {
        const int64_t rows = op.rows[matrix];
        for (int64_t row = rows * thread / threads; row < rows * (thread + 1) / threads; row++) {
            multiply_row(op, op.weights[matrix] + row * op.row_bytes(), quants.data(), sums.data());
            for (int column = 0; column < op.columns; column++) {
                const size_t at = first_result + column * rows + row;
                op.out[at] = float(sums[column] + (op.residual ? op.residual[at] : 0));
            }
        }
        first_result += rows * op.columns;
    }
}

} // namespace ambient::cpu
