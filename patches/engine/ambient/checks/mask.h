// Checks the attention mask against its CPU function.
#pragma once

#include "ambient/checks/harness.h"

namespace ambient::checks {

inline void check_masks() {
    for (const int keys : {1, 256, 1000}) {
        for (const auto &shape : {std::pair(1, 1), std::pair(4, 3), std::pair(512, 1)}) {
            const int tokens = shape.first, streams = shape.second;
            buffer<int32_t> positions(streams * (tokens + keys), [&](size_t) {
                return random_bits() % 8 ? int32_t(random_bits() % keys) : mask_op::empty_cell;
            });
            buffer<uint16_t> out(streams * tokens * keys);
            run_on_both([&](side where) { return mask_op{keys, tokens, streams, positions.on(where), out.on(where)}; });
            expect(out.download() == out.host, text("mask of %d keys, %d tokens, %d streams", keys, tokens, streams));
        }
    }
}

} // namespace ambient::checks
