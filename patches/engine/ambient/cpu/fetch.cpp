// The CPU function that takes rows from an embedding table.
#include "ambient/ops/ops.h"

#include <algorithm>

namespace ambient::cpu {

void run(const fetch_op &op, int thread, int threads) {
    for (int row = thread; row < op.rows; row += threads) {
        std::copy_n(op.source_of(row), op.row_bytes, op.out + size_t(row) * op.row_bytes);
    }
}

} // namespace ambient::cpu
