// Checks an adapter's term against its CPU function, and that a column's bits do not depend on the batch.
#pragma once

#include "ambient/checks/harness.h"

namespace ambient::checks {

inline void check_adapt(adapt_op shape, bool has_residual) {
    const size_t rows = shape.rows[0] + shape.rows[1] + shape.rows[2] + shape.rows[3];
    shape.digit_rows = adapt_op::most_targets * adapt_op::digits * shape.rank, shape.scale = 0.002f;
    buffer<float> results(rows * shape.columns, normal()), residual(rows * shape.columns, normal());
    buffer<float> of_digits(size_t(shape.digit_rows) * shape.columns, normal()), out(rows * shape.columns);
    buffer<uint16_t> up(rows * shape.rank, [make = normal()](size_t i) mutable { return to_half(make(i)); });
    const auto bind = [&](side where) {
        adapt_op op = shape;
        for (int target = 0, before = 0; target < adapt_op::most_targets; before += op.rows[target++]) {
            op.results[target] = results.on(where) + size_t(before) * op.columns;
        }
        op.of_digits = of_digits.on(where), op.up = up.on(where), op.out = out.on(where);
        op.residual = has_residual ? residual.on(where) : nullptr;
        return op;
    };
    run_on_both(bind);
    const std::vector<float> got = out.download();
    const std::string what = text("adapt, rank %d, %zu rows, %d columns", shape.rank, rows, shape.columns);
    expect_close(got, out.host, 1e-5, what);

    adapt_op alone = bind(side::device);
    alone.columns = 1;
    launch(alone);
    expect(same_bits(out.download().data(), got.data(), shape.rows[0]), what + ": not bitwise the same alone");
}

inline void check_adapters() {
    for (const int columns : {1, 3, 4, 29, 70}) {
        check_adapt({columns, 16, 0, {5120}}, true);
        check_adapt({columns, 48, 0, {1000, 256, 48, 47}}, false);
    }
}

} // namespace ambient::checks
