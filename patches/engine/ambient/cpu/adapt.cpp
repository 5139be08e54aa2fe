// The CPU function of an adapter's low-rank term. Sums are kept in double: it is the reference.
#include "ambient/cpu/math.h"
#include "ambient/ops/ops.h"

namespace ambient::cpu {

void run(const adapt_op &op, int thread, int threads) {
    const float *const halves = half_floats();
    std::vector<float> low(op.rank);
    for (int target = 0; target < adapt_op::most_targets && op.rows[target] > 0; target++) {
        const adapt_op::share whole = op.share_of(target, INT32_MAX / 2);
        for (int column = thread; column < op.columns; column += threads) {
            for (int r = 0; r < op.rank; r++) {
                low[r] = op.low_rank(target, r, column);
            }
            for (int row = 0; row < whole.height; row++) {
                double sum = 0;
                for (int r = 0; r < op.rank; r++) {
                    sum += double(halves[op.up[size_t(whole.rows_before + row) * op.rank + r]]) * low[r];
                }
                const size_t at = size_t(column) * whole.height + row;
                op.out[size_t(whole.rows_before) * op.columns + at] =
                    float(sum * op.scale + whole.results[at] + (op.residual ? op.residual[at] : 0));
            }
        }
    }
}

} // namespace ambient::cpu
