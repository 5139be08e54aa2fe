// The CPU function of the product. Sums are kept in double: it is the reference.
#include "ambient/cpu/dense.h"
#include "ambient/ops/ops.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace ambient::cpu {
namespace {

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

// For `Weights` weights that share a scale, which it returns.
template <int Weights> float unpack_block(weight_format format, const uint8_t *block, int16_t *levels) {
    ggml_fp16_t scale;
    if (format == weight_format::ptq1_0) {
        unpack_base3<16, 5>(block, levels);
        unpack_base3<8, 5>(block + 16, levels + 80);
        unpack_base3<2, 4>(block + 24, levels + 120);
        std::memcpy(&scale, block + 26, sizeof scale);
    } else {
        for (int m = 0; m < Weights / 4; m++) {
            for (int n = 0; n < 4; n++) {
                levels[4 * m + n] = int16_t((block[2 + m] >> 2 * n & 3) - 1);
            }
        }
        std::memcpy(&scale, block, sizeof scale);
    }
    return ggml_fp16_to_fp32(scale);
}

// A block has `Parts` scales.
template <int Parts>
AMBIENT_HOT void multiply_ternary_row(const project_op &op, const uint8_t *row, const int16_t *quants, double *sums) {
    constexpr int weights = block_weights / Parts;
    for (int part = 0; part < op.width / weights; part++) {
        int16_t levels[block_weights];
        const double scale = unpack_block<weights>(op.format, row + part * block_bytes(op.format) / Parts, levels);
        for (int column = 0; column < op.columns; column++) {
            const size_t record = size_t(part / Parts) * op.columns + column;
            int32_t dot = 0;
            for (int e = 0; e < weights; e++) {
                dot += levels[e] * quants[record * block_weights + part % Parts * weights + e];
            }
            sums[column] += scale * static_cast<const activation_record *>(op.in)[record].scale * dot;
        }
    }
}

// The input is [block][column][element] in both.
void multiply_row(const project_op &op, const uint8_t *row, const int16_t *quants, double *sums) {
    (op.format == weight_format::q2_0 ? multiply_ternary_row<2> : multiply_ternary_row<1>)(op, row, quants, sums);
}

AMBIENT_HOT void multiply_row(const project_op &op, const uint8_t *row, const float *values, double *sums) {
    for (int block = 0; block < op.width / block_weights; block++) {
        float weights[block_weights];
        unpack_dense(op.format, row, block, weights);
        for (int column = 0; column < op.columns; column++) {
            sums[column] +=
                dot<block_weights, float>(weights, values + (size_t(block) * op.columns + column) * block_weights);
        }
    }
}

// value_at(record, slot) reads the input.
template <typename Value, typename Read> void multiply(const project_op &op, int first, int end, Read value_at) {
    std::vector<Value> input(size_t(op.width) * op.columns);
    for (size_t i = 0; i < input.size(); i++) {
        input[i] = value_at(i / block_weights, slot_of(op.format, int(i % block_weights)));
    }
    std::vector<double> sums(op.columns);
    for (int row = first; row < end; row++) {
        const uint8_t *weights = op.chosen ? op.stack.weights[0] + size_t(op.chosen[row]) * op.row_bytes()
                                           : op.stack.row(row, op.row_bytes());
        std::fill(sums.begin(), sums.end(), 0);
        multiply_row(op, weights, input.data(), sums.data());
        for (int column = 0; column < op.columns; column++) {
            const size_t at = op.result(row, column);
            op.out[at] = float(sums[column] + (op.residual ? op.residual[at] : 0));
        }
    }
}

} // namespace

void run(const project_op &op, int thread, int threads) {
    const int64_t rows = op.total_rows();
    const int first = int(rows * thread / threads), end = int(rows * (thread + 1) / threads);
    if (is_ternary(op.format)) {
        multiply<int16_t>(op, first, end, [&](size_t record, int slot) {
            return static_cast<const activation_record *>(op.in)[record].quants[slot];
        });
    } else {
        multiply<float>(op, first, end, [&, floats = half_floats()](size_t record, int slot) {
            return floats[static_cast<const half_record *>(op.in)[record].values[slot]];
        });
    }
}

} // namespace ambient::cpu
