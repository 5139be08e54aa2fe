// Checks that a product which quantises its own input gives the bits of the two kernels apart, at any occupancy.
#pragma once

#include "harness.cuh"

namespace bench {

inline void check_fusion(quantise_op input, std::array<int, 3> rows) {
    const size_t count = size_t(input.width) * input.columns, part_floats = sizeof(attention_part) / sizeof(float);
    const bool joins = input.kind == prologue::attention_join;
    buffer<float> x(joins ? count / attention_head * input.parts * part_floats : count, normal(1, 0.3f));
    buffer<float> gate(2 * count, normal()), weight(input.width, normal(1, 0.2f)), signs(input.width, random_sign);
    buffer<float> side_weights(2 * input.side_rows * input.width, normal()),
        side_out(2 * input.side_rows * input.columns);
    buffer<uint8_t> records(count / block_weights * record_bytes(input.format));
    input.epsilon = 1e-6f;
    input.x = x.device, input.gate = gate.device, input.weight = weight.device, input.signs = signs.device;
    input.side[0] = side_weights.device, input.side[1] = side_weights.device + input.side_rows * input.width;
    input.out = records.device, input.side_out = side_out.device;

    project_op op = {input.format, input.width, input.columns, {{rows[0], rows[1], rows[2]}}, records.device};
    buffer<uint8_t> weights(size_t(op.total_rows()) * op.row_bytes(), random_weights(op.format));
    for (int m = 0, first = 0; m < max_matrices; first += rows[m++]) {
        op.stack.weights[m] = weights.device + size_t(first) * op.row_bytes();
    }
    buffer<float> residual(size_t(rows[0]) * op.columns, normal()), out(size_t(op.total_rows()) * op.columns);
    op.residual = rows[1] ? nullptr : residual.device, op.out = out.device;
    const cuda::prefetch_plan next = {op.stack, op.row_bytes(), 1 << 20};
    cuda::run(input, card());
    cuda::run(op, nullptr, card());
    const std::vector<float> apart = out.download(), side_apart = side_out.download();

    const std::string what =
        text("fusion %d, %d x %d, %d columns", int(input.kind), op.total_rows(), op.width, op.columns);
    // The last has more thread blocks than the card can run at once, so that some never see all the bits.
    for (const int multiprocessors : {card().multiprocessors, 82, 3, 4 * card().multiprocessors}) {
        require(cudaMemset(out.device, 0xff, out.bytes()));
        require(cudaMemset(records.device, 0xff, records.bytes()));
        require(cudaMemset(side_out.device, 0xff, side_out.bytes()));
        cuda::run(op, nullptr, {card().stream, 0, multiprocessors}, {input, cuda::signals_of(card().stream), next});
        expect(std::isfinite(apart[0]) && same_bits(out.download().data(), apart.data(), apart.size()) &&
                   same_bits(side_out.download().data(), side_apart.data(), side_apart.size()),
               what + text(": differs on %d multiprocessors", multiprocessors));
    }
}

inline void check_fusions(bool quick) {
    for (const int columns : quick ? std::vector{1, 3} : std::vector{1, 2, 3, 4}) {
        for (const weight_format format : {weight_format::ptq1_0, weight_format::q2_0}) {
            quantise_op norm = {prologue::rms_norm, format, 5120, columns, 1024};
            norm.side_rows = 47;
            check_fusion(norm, {quick ? 272 : 10240, 48, 0});
            check_fusion({prologue::swiglu, format, 17408, columns, 1024}, {quick ? 2200 : 5120, 0, 0});
            check_fusion({prologue::gated_norm, format, 6144, columns, 512, 16}, {520, 0, 0});
            check_fusion({prologue::attention_join, format, 4096, columns, 1024, 0, 11}, {263, 0, 0});
        }
        check_fusion({prologue::none, weight_format::q8_0, 2048, columns}, {301, 0, 0});
        check_fusion({prologue::rms_norm, weight_format::q4_k, 5120, columns}, {1024, 64, 64});
    }
}

} // namespace bench
