// Checks the quantiser against its CPU function.
#pragma once

#include "ambient/checks/harness.h"

#include <array>

namespace ambient::checks {

inline float random_sign(size_t) { return random_bits() & 1 ? 1.0f : -1.0f; }

inline void check_quantise(quantise_op shape) {
    const size_t count = size_t(shape.width) * shape.columns, blocks = shape.width / block_weights;
    const bool joins = shape.kind == prologue::attention_join;
    const size_t part_floats = sizeof(attention_part) / sizeof(float);
    buffer<float> x(joins ? count / attention_head * shape.parts * part_floats : count, normal());
    for (size_t i = 0; joins && i < x.host.size() / part_floats; i++) {
        attention_part &part = reinterpret_cast<attention_part *>(x.host.data())[i];
        part.total = std::abs(part.total) + 1;
        if (i % shape.parts == 2 || i % shape.parts > 3 + i / shape.parts % 40) {
            part = {{NAN}, -INFINITY, 0, {}};
        }
    }
    if (!joins && shape.columns > 2) { // a column of zeros must not become NaN
        std::fill_n(x.host.begin() + 2 * shape.width, shape.width, 0.0f);
    }
    x.upload();
    buffer<float> gate(2 * count, normal()), weight(shape.width, normal(1, 0.2f)), signs(shape.width, random_sign);
    buffer<float> side_weights(2 * shape.side_rows * shape.width, [](size_t) {
        const uint32_t bits = (random_bits() & 0x80ff80ff) | 0x3c003c00; // small as BF16 pairs and as F32
        float value;
        return std::memcpy(&value, &bits, sizeof value), value;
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
    run_on_both(bind);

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
        seal(sealed, shape.format, got[i].scale, sum);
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
        buffer<float> side_alone(2 * shape.side_rows);
        quantise_op first = bind(side::device);
        first.columns = 1, first.out = alone.device, first.side_out = side_alone.device;
        launch(first);
        const std::vector<activation_record> single = alone.download();
        bool same = true;
        for (size_t block = 0; block < blocks; block++) {
            same &= same_bits(&single[block], &got[block * shape.columns], 1);
        }
        const std::vector<float> all_sides = side_out.download(), one_side = side_alone.download();
        for (int matrix = 0; matrix < 2 && shape.side_rows; matrix++) {
            same &= same_bits(&one_side[matrix * shape.side_rows], &all_sides[matrix * shape.columns * shape.side_rows],
                              shape.side_rows);
        }
        expect(same, what + ": differs from one column alone");
    }
}

// For dense weights. One value is too large for F16.
inline void check_halves(int width, int columns) {
    const size_t count = size_t(width) * columns;
    buffer<float> x(count, [make = normal()](size_t i) mutable { return i == 5 ? 1e9f : make(i); });
    buffer<float> gate(count, normal(1, 0.1f));
    buffer<half_record> out(count / block_weights);
    run_on_both([&](side where) {
        quantise_op op = {prologue::swiglu, weight_format::q4_k, width, columns};
        op.x = x.on(where), op.gate = gate.on(where), op.out = out.on(where);
        return op;
    });
    const std::vector<half_record> got = out.download();
    bool sound = true;
    for (size_t i = 0; i < count; i++) {
        const uint16_t bits = got[i / block_weights].values[i % block_weights];
        sound &= std::abs(bits - out.host[i / block_weights].values[i % block_weights]) <= 1 &&
                 std::isfinite(ggml_fp16_to_fp32(bits));
    }
    expect(sound, text("F16 records, width %d, %d columns", width, columns));
}

inline void check_quantisers(bool quick) {
    for (const int columns : quick ? std::vector{3, 19} : std::vector{1, 3, 4, 19}) {
        for (const auto &[format, hadamard, widths] :
             {std::tuple(weight_format::ptq1_0, 1024, std::array{5120, 6144, 17408}),
              std::tuple(weight_format::pq2_0, 4096, std::array{4096, 4096, 12288}),
              std::tuple(weight_format::pq2_0, 512, std::array{2048, 2048, 6144}),
              std::tuple(weight_format::q2_0, 1024, std::array{4096, 4096, 12288})}) {
            check_quantise({prologue::none, format, widths[0], columns, hadamard});
            check_quantise({prologue::none, format, widths[1], columns, hadamard, 16});
            check_quantise({prologue::swiglu, format, widths[2], columns, hadamard});
            check_quantise({prologue::gated_norm, format, widths[1], columns, hadamard, 16});
            check_quantise({prologue::attention_gate, format, widths[1], columns, hadamard});
            check_quantise(
                {prologue::attention_join, format, widths[1], columns, hadamard, 0, int16_t(columns == 4 ? 32 : 11)});
            check_quantise({prologue::attention_join, format, widths[1], columns, hadamard, 0, 4, 0, false, true});
            quantise_op norm = {prologue::rms_norm, format, widths[0], columns, hadamard};
            norm.side_rows = columns == 19 ? 47 : 48;
            norm.side_is_bf16 = hadamard == 1024;
            check_quantise(norm);
        }
    }
}

} // namespace ambient::checks
