// Checks rows read from the host's memory against the CPU function.
#pragma once

#include "ambient/checks/harness.h"

namespace ambient::checks {

inline void check_fetches() {
    constexpr int table_rows = 1000, draft_count = 15;
    for (const int row_bytes : {1, 257, 1120, 2200}) {
        buffer<uint8_t> table(table_rows * row_bytes, [](size_t) { return uint8_t(random_bits()); }, side::host);
        for (const int rows : {1, 4, 16}) {
            buffer<int32_t> drafts(draft_count, [](size_t) { return int32_t(random_bits() % table_rows); });
            buffer<int32_t> tokens(rows, [](size_t row) {
                return row % 2 ? fetch_op::code_of_draft(int32_t(row) - 1) : table_rows - 1 - int32_t(row);
            });
            buffer<uint8_t> out(rows * row_bytes);
            run_on_both([&](side where) {
                return fetch_op{table.on(where), row_bytes, rows, tokens.on(where), drafts.on(where), out.on(where)};
            });
            expect(out.download() == out.host, text("fetch %d rows of %d bytes", rows, row_bytes));
        }
    }
}

} // namespace ambient::checks
