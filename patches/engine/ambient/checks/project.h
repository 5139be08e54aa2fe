// Checks the products against their CPU function, and that neither the width nor the tiles changes a bit.
#pragma once

#include "ambient/checks/harness.h"

#include <array>
#include <numeric>

namespace ambient::checks {

constexpr std::array dense_formats{weight_format::q4_0, weight_format::q8_0, weight_format::q4_k, weight_format::q6_k};

inline activation_record random_record(weight_format format, size_t index) {
    activation_record record;
    int sum = 0;
    for (int8_t &quant : record.quants) { // now and then the extremes, which test the bias
        sum += quant = index % 61 == 7 ? -127 : index % 61 == 9 ? 127 : int(random_bits() % 255) - 127;
    }
    seal(record, format, 0.001f + random_bits() % 1000 * 1e-5f, sum);
    return record;
}

inline std::vector<uint8_t> random_records(weight_format format, size_t count) {
    std::vector<uint8_t> bytes(count * record_bytes(format));
    for (size_t i = 0; i < count; i++) {
        if (is_ternary(format)) {
            reinterpret_cast<activation_record *>(bytes.data())[i] = random_record(format, i);
        } else {
            for (uint16_t &value : reinterpret_cast<half_record *>(bytes.data())[i].values) {
                value = to_half(normal()(0));
            }
        }
    }
    return bytes;
}

// Every byte value occurs, the 13 that no PTQ1_0 encoder writes and code 3 included; so do negative and subnormal
// scales.
inline auto random_weights(weight_format format) {
    struct scales {
        size_t block, first_top, second_top; // bytes in a block of ggml's, and where its F16 scales end
        uint8_t exponent;
    };
    constexpr scales all[] = {{28, 27, 27, 0x20}, {34, 1, 1, 0x20},  {18, 1, 1, 0x20},     {18, 1, 1, 0x20},
                              {34, 1, 1, 0x10},   {144, 1, 3, 0x08}, {210, 209, 209, 0x08}};
    return [of = all[int(format)]](size_t i) {
        const uint8_t byte = i / of.block % 53 == 5 ? 0xff : random_bits();
        const bool is_top = i % of.block == of.first_top || i % of.block == of.second_top;
        return uint8_t(is_top && byte & 0x7f ? (byte & 0x87) | of.exponent : byte);
    };
}

// With `chosen`, so many rows are read through an index.
inline void check_product(weight_format format, int width, std::array<int, 3> rows, const std::vector<int> &widths,
                          int chosen = 0) {
    project_op shape = {format, width, 0, {{chosen ? chosen : rows[0], rows[1], rows[2]}}};
    buffer<uint8_t> weights[] = {{size_t(rows[0]) * shape.row_bytes(), random_weights(format)},
                                 {size_t(rows[1]) * shape.row_bytes(), random_weights(format)},
                                 {size_t(rows[2]) * shape.row_bytes(), random_weights(format)}};
    buffer<int32_t> index(chosen, [&](size_t) { return int32_t(random_bits() % rows[0]); });
    const int32_t *heights = shape.stack.rows;
    const size_t widest = widths.back(), blocks = width / block_weights, record = record_bytes(format);
    const std::vector<uint8_t> all_columns = random_records(format, blocks * widest);
    const buffer<float> all_residuals(heights[0] * widest, normal());

    // One sum may cancel by chance, so the scale of errors is that of the first row's sums over many inputs.
    double usual_sum = 0;
    if (!is_ternary(format)) {
        constexpr int inputs = 64;
        const std::vector<uint8_t> in = random_records(format, blocks * inputs);
        std::vector<float> sums(inputs);
        run_reference(project_op{
            format, width, inputs, {{1}, {weights[0].host.data()}}, in.data(), nullptr, nullptr, sums.data()});
        usual_sum = std::sqrt(std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0) / inputs);
    }

    std::vector<float> narrower;
    for (const int columns : widths) {
        shape.columns = columns;
        buffer<uint8_t> in(blocks * columns * record, [&](size_t i) {
            return all_columns[i / (columns * record) * widest * record + i % (columns * record)];
        });
        buffer<float> residual(size_t(heights[0]) * columns, [&](size_t i) { return all_residuals.host[i]; });
        buffer<float> out(size_t(shape.total_rows()) * columns);
        const auto bind = [&](side where) {
            project_op op = shape;
            for (int m = 0; m < max_matrices; m++) {
                op.stack.weights[m] = weights[m].on(where);
            }
            op.in = in.on(where), op.out = out.on(where), op.residual = rows[1] ? nullptr : residual.on(where);
            op.chosen = chosen ? index.on(where) : nullptr;
            return op;
        };
        run_reference(bind(side::host));
        const std::string what =
            text("product %d, %d x %d, %d columns", int(format), shape.total_rows(), width, columns);
        for (int tiling = 0; tiling < product_tilings(); tiling++) {
            out.spoil();
            launch_product(bind(side::device), tiling);
            const std::vector<float> got = out.download();
            // Dense weights are rounded to F16. The residual alone has an RMS of 1.
            expect_close(got, out.host, is_ternary(format) ? 2e-5 : 4e-3, what,
                         is_ternary(format)        ? !rows[1]
                         : shape.total_rows() == 1 ? usual_sum
                                                   : 0);
            if (columns <= invariant_columns && !narrower.empty()) {
                const size_t before = narrower.size() / shape.total_rows();
                bool same = true;
                for (size_t m = 0, first = 0; m < max_matrices; first += heights[m++]) {
                    same &=
                        same_bits(got.data() + first * columns, narrower.data() + first * before, heights[m] * before);
                }
                expect(same, what + ": not bitwise the same as with fewer columns or other tiles");
            }
            narrower = got;
        }
        if (!is_ternary(format) && shape.total_rows() > 1) {
            // One byte in each of a few rows, since a byte whose random scale is near zero changes nothing.
            const auto flip_bytes = [&] {
                for (int row = 0; row < std::min(rows[0], 4); row++) {
                    weights[0].host[row * shape.row_bytes() + shape.row_bytes() / 2 + 40] ^= 0x88;
                }
            };
            flip_bytes();
            run_reference(bind(side::host));
            flip_bytes();
            expect(columns < 8 || worst_error(narrower, out.host) > 4e-3, what + ": a wrong byte would pass");
        }
    }
}

inline void check_products(bool quick) {
    for (const weight_format format : {weight_format::ptq1_0, weight_format::pq2_0, weight_format::q2_0}) {
        check_product(format, 1024, {1, 0, 0}, {1, 2, 17, 65});
        check_product(format, 3072, {263, 9, 31}, {1, 3, 8, 9, 16, 17, 32, 33, 64, 65, 96, 97});
        check_product(format, 4096, {516, 0, 0}, {1, 5, 33, 131});
        check_product(format, 1024, {5200, 0, 0}, {1, 4, 7, 16, 21, 30}); // takes the taller tiles
        check_product(format, 5120, {272, 16, 48},
                      {1, 3, 7, 9, 23, 29, 40, 64}); // these two keep the input in registers
        check_product(format, 4096, {96, 32, 0}, {1, 8, 16, 17, 57});
        check_product(format, 2048, {999, 0, 0}, {1, 8}, 301);
        if (!quick) {
            const std::vector<int> widths = {1, 4, 8, 13, 16, 32, 50, 84, 130};
            check_product(format, 5120, {10240, 6144, 0}, widths);
            check_product(format, 5120, {12288, 1024, 1024}, widths);
            check_product(format, 5120, {17408, 17408, 0}, widths);
            check_product(format, 6144, {5120, 0, 0}, widths);
            check_product(format, 17408, {5120, 0, 0}, widths);
        }
    }
    if (!quick) {
        check_product(weight_format::ptq1_0, 5120, {248320, 0, 0}, {1, 4});
        check_product(weight_format::ptq1_0, 5120, {100000, 0, 0}, {1}, 32805);
    }
}

inline void check_dense_products(bool quick) {
    for (const weight_format format : dense_formats) {
        check_product(format, 1024, {1, 0, 0}, {1, 9});
        check_product(format, 3072, {263, 9, 31}, {1, 5, 8, 19});
        if (!quick) {
            check_product(format, 5120, {12288, 1024, 1024}, {1, 5});
            check_product(format, 17408, {5120, 0, 0}, {1});
        }
    }
}

} // namespace ambient::checks
