// Checks the quantiser and the ternary products against their CPU functions.
#pragma once

#include "ambient/cuda/project.cuh"
#include "ambient/cuda/quantise.cuh"
#include "harness.cuh"

#include <array>

namespace bench {

inline float random_sign(size_t) { return random_bits() & 1 ? 1.0f : -1.0f; }

inline void check_quantise(quantise_op shape) {
    const size_t count = size_t(shape.width) * shape.columns, blocks = shape.width / block_weights;
    const bool joins = shape.kind == prologue::attention_join;
    const size_t part_floats = sizeof(attention_part) / sizeof(float);
    buffer<float> x(joins ? count / attention_head * shape.parts * part_floats : count, normal());
    for (size_t i = 0; joins && i < x.host.size() / part_floats; i++) {
        attention_part &part = reinterpret_cast<attention_part *>(x.host.data())[i];
        part.total = std::abs(part.total) + 1;
        if (i % shape.parts == 2) {
            part = {{}, -INFINITY, 0, {}};
        }
    }
    if (!joins && shape.columns > 2) { // a column of zeros must not become NaN
        std::fill_n(x.host.begin() + 2 * shape.width, shape.width, 0.0f);
    }
    x.upload();
    buffer<float> gate(2 * count, normal()), weight(shape.width, normal(1, 0.2f)), signs(shape.width, random_sign);
    buffer<float> side_weights(2 * shape.side_rows * shape.width, [](size_t) {
        const uint32_t bits = (random_bits() & 0x80ff80ff) | 0x3c003c00; // small as BF16 pairs and as F32
        return reinterpret_cast<const float &>(bits);
    });
    buffer<float> side_out(2 * shape.side_rows * shape.columns);
    buffer<activation_record> out(blocks * shape.columns);
    const auto bind = [&](side where) {
        quantise_op op = shape;
        op.epsilon = 1e-6f;
        op.x = x.on(where), op.gate = gate.on(where), op.weight = weight.on(where), op.out = out.on(where);
        op.signs = shape.columns == 3 ? nullptr : signs.on(where);
        op.side[0] = side_weights.on(where), op.side[1] = side_weights.on(where) + shape.side_rows * shape.width;
        op.side_out = side_out.on(where);
        return op;
    };
    run_reference(bind(side::host));
    cuda::run(bind(side::device), card());

    const std::string what = text("quantise %d, width %d, %d columns", int(shape.kind), shape.width, shape.columns);
    const std::vector<activation_record> got = out.download();
    size_t differing = 0;
    bool sound = true;
    for (size_t i = 0; i < got.size(); i++) {
        const activation_record &reference = out.host[i];
        int sum = 0;
        for (int e = 0; e < block_weights; e++) {
            sum += got[i].quants[e];
            differing += got[i].quants[e] != reference.quants[e];
            sound &= std::abs(got[i].quants[e] - reference.quants[e]) <= 1;
        }
        activation_record sealed = got[i];
        seal(sealed, got[i].scale, sum);
        sound &= sum == got[i].sum && sealed.lifted_scale == got[i].lifted_scale &&
                 sealed.lifted_offset == got[i].lifted_offset &&
                 std::abs(got[i].scale - reference.scale) <= 1e-5f * reference.scale;
    }
    // Only a value on the edge between two steps may round the other way.
    expect(sound && differing <= 2 + count / 2000, text("%s: %zu quants differ", what.c_str(), differing));
    if (shape.side_rows) {
        expect_close(side_out.download(), side_out.host, 1e-5, what + ", side rows");
    }
    if (shape.columns > 1) {
        buffer<activation_record> alone(blocks);
        quantise_op first = bind(side::device);
        first.columns = 1, first.out = alone.device;
        cuda::run(first, card());
        const std::vector<activation_record> single = alone.download();
        bool same = true;
        for (size_t block = 0; block < blocks; block++) {
            same &= same_bits(&single[block], &got[block * shape.columns], 1);
        }
        expect(same, what + ": differs from one column alone");
    }
}

inline void check_quantisers(bool quick) {
    for (const int columns : {1, 3, 4, 19}) {
        for (const auto [format, hadamard, widths] :
             {std::tuple(weight_format::ptq1_0, 1024, std::array{5120, 6144, 17408}),
              std::tuple(weight_format::pq2_0, 4096, std::array{4096, 4096, 12288})}) {
            if (quick && columns != 3) {
                continue;
            }
            check_quantise({prologue::none, format, widths[0], columns, hadamard});
            check_quantise({prologue::none, format, widths[1], columns, hadamard, 16});
            check_quantise({prologue::swiglu, format, widths[2], columns, hadamard});
            check_quantise({prologue::gated_norm, format, widths[1], columns, hadamard, 16});
            check_quantise({prologue::attention_gate, format, widths[1], columns, hadamard});
            check_quantise({prologue::attention_join, format, widths[1], columns, hadamard, 0, columns == 4 ? 32 : 11});
            quantise_op norm = {prologue::rms_norm, format, widths[0], columns, hadamard};
            norm.side_rows = columns == 19 ? 0 : 48;
            norm.side_is_bf16 = hadamard == 1024;
            check_quantise(norm);
        }
    }
}

inline activation_record random_record(size_t index) {
    activation_record record;
    int sum = 0;
    for (int8_t &quant : record.quants) { // now and then the extremes, which test the bias
        sum += quant = index % 61 == 7 ? -127 : index % 61 == 9 ? 127 : int(random_bits() % 255) - 127;
    }
    seal(record, 0.001f + random_bits() % 1000 * 1e-5f, sum);
    return record;
}

// Every byte value occurs, the 13 that no encoder writes and code 3 included; so do negative and subnormal scales.
inline void check_product(weight_format format, int width, std::array<int, 3> rows, const std::vector<int> &widths) {
    project_op shape = {format, width, 0, {rows[0], rows[1], rows[2]}};
    const int bytes = block_bytes(format), scale_top = format == weight_format::ptq1_0 ? 27 : 1;
    const auto make_byte = [&](size_t i) {
        const uint8_t byte = i / bytes % 53 == 5 ? 0xff : random_bits();
        return uint8_t(int(i % bytes) != scale_top ? byte : byte & 0x7f ? (byte & 0x87) | 0x20 : byte);
    };
    buffer<uint8_t> weights[] = {{size_t(rows[0]) * shape.row_bytes(), make_byte},
                                 {size_t(rows[1]) * shape.row_bytes(), make_byte},
                                 {size_t(rows[2]) * shape.row_bytes(), make_byte}};
    const int widest = widths.back(), blocks = width / block_weights;
    const buffer<activation_record> all_columns(size_t(blocks) * widest, random_record);
    const buffer<float> all_residuals(size_t(rows[0]) * widest, normal());

    std::vector<float> narrower;
    for (const int columns : widths) {
        shape.columns = columns;
        buffer<activation_record> in(size_t(blocks) * columns,
                                     [&](size_t i) { return all_columns.host[i / columns * widest + i % columns]; });
        buffer<float> residual(size_t(rows[0]) * columns, [&](size_t i) { return all_residuals.host[i]; });
        buffer<float> out(size_t(shape.total_rows()) * columns), scratch(cuda::scratch_floats(shape));
        const auto bind = [&](side where) {
            project_op op = shape;
            for (int m = 0; m < max_matrices; m++) {
                op.weights[m] = weights[m].on(where);
            }
            op.in = in.on(where), op.out = out.on(where), op.residual = rows[1] ? nullptr : residual.on(where);
            return op;
        };
        run_reference(bind(side::host));
        cuda::run(bind(side::device), scratch.device, card());
        const std::string what =
            text("product %d, %d x %d, %d columns", int(format), shape.total_rows(), width, columns);
        const std::vector<float> got = out.download();
        expect_close(got, out.host, 2e-5, what, rows[1] ? 0 : 1); // the residual alone has an RMS of 1

        if (columns <= narrow_columns && !narrower.empty()) {
            const size_t before = narrower.size() / shape.total_rows();
            bool same = true;
            for (size_t m = 0, first = 0; m < max_matrices; first += rows[m++]) {
                same &= same_bits(got.data() + first * columns, narrower.data() + first * before, rows[m] * before);
            }
            expect(same, what + ": not bitwise the same as fewer columns");
        }
        narrower = got;
    }
}

inline void check_products(bool quick) {
    for (const weight_format format : {weight_format::ptq1_0, weight_format::pq2_0}) {
        check_product(format, 1024, {1, 0, 0}, {1, 2, 17});
        check_product(format, 3072, {263, 9, 31}, {1, 3, 8, 9, 16, 17, 65});
        check_product(format, 4096, {516, 0, 0}, {1, 5, 33, 131});
        check_product(format, 1024, {37 * card().multiprocessors, 0, 0}, {1, 4, 7, 16}); // takes the taller tile
        if (!quick) {
            const std::vector<int> widths = {1, 2, 3, 4, 8, 13, 16, 64, 200};
            check_product(format, 5120, {10240, 6144, 0}, widths);
            check_product(format, 5120, {12288, 1024, 1024}, widths);
            check_product(format, 5120, {17408, 17408, 0}, widths);
            check_product(format, 6144, {5120, 0, 0}, widths);
            check_product(format, 17408, {5120, 0, 0}, widths);
        }
    }
    if (!quick) {
        check_product(weight_format::ptq1_0, 5120, {248320, 0, 0}, {1, 2, 3, 4});
    }
}

} // namespace bench
