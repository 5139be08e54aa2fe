// Checks the shaders that stand in for ggml's own operations, by the CPU functions of the engine's.
#pragma once

#include "ambient/checks/project.h"
#include "ambient/cpu/math.h"
#include "ambient/vulkan/record.h"

namespace ambient::checks {

// The floats are exactly what some records stand for, so all three ways must give the same sums.
inline void check_plain_product(weight_format format, int width, int rows, int columns) {
    const int blocks = width / block_weights;
    std::vector<activation_record> records(size_t(blocks) * columns);
    for (size_t i = 0; i < records.size(); i++) {
        records[i] = random_record(format, i);
    }
    buffer<float> x(size_t(width) * columns, [&](size_t i) {
        const activation_record &record = records[i % width / block_weights * columns + i / width];
        return record.scale * record.quants[slot_of(format, int(i % block_weights))];
    });
    project_op op = {format, width, columns, {{rows}}};
    buffer<uint8_t> weights(size_t(rows) * op.row_bytes(), random_weights(format));
    buffer<float> out(size_t(rows) * columns), unpacked(size_t(rows) * width);
    buffer<int32_t> backwards(rows, [&](size_t row) { return rows - 1 - int32_t(row); });
    op.stack.weights[0] = weights.host.data(), op.in = records.data(), op.out = out.host.data();
    run_reference(op);

    const std::string what = text("format %d, %d x %d, %d columns", int(format), rows, width, columns);
    op.stack.weights[0] = weights.device, op.in = x.device, op.out = out.device;
    launch(vulkan::plain_product_op{op});
    expect_close(out.download(), out.host, 2e-5, "plain product, " + what);

    op.chosen = backwards.device, op.out = unpacked.device;
    launch(vulkan::lookup_op{op});
    const std::vector<float> looked_up = unpacked.download();
    std::vector<float> sums;
    for (int at = 0; at < rows * columns; at++) {
        const float *row = &looked_up[size_t(rows - 1 - at % rows) * width];
        sums.push_back(float(std::inner_product(row, row + width, &x.host[size_t(at / rows) * width], 0.0)));
    }
    expect_close(sums, out.host, 2e-5, "lookup, " + what);
}

inline void check_transform(int size, int count) {
    buffer<float> x(count, normal()), out(count);
    launch(vulkan::transform_op{size, count, x.device, out.device});
    cpu::spread(x.host.data(), count, size);
    expect_close(out.download(), x.host, 1e-5, text("transform of %d values in blocks of %d", count, size));
}

inline void check_plain_operations() {
    for (const weight_format format : {weight_format::ptq1_0, weight_format::pq2_0}) {
        check_plain_product(format, 384, 37, 1);
        for (const int columns : {2, 3, 21}) {
            check_plain_product(format, 5120, 70, columns);
        }
    }
    check_transform(1024, 5120);
    check_transform(4096, 8192);
}

} // namespace ambient::checks
