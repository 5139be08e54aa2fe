// Checks the greedy choice against its CPU function.
#pragma once

#include "ambient/cuda/pick.cuh"
#include "harness.cuh"

namespace bench {

inline void check_picks() {
    for (const int count : {1, 1000, 16385, 248320}) {
        // Few distinct values make ties, many make one winner.
        for (const unsigned levels : {50u, 1u << 24}) {
            buffer<float> logits(count, [&](size_t) { return -float(random_bits() % levels); });
            buffer<int32_t> out(1), drafts(3, [](size_t) { return -1; });
            const auto bind = [&](side where) {
                return pick_op{count, count / 2, 77, 1, logits.on(where), drafts.on(where), out.on(where)};
            };
            run_reference(bind(side::host));
            cuda::run(bind(side::device), card());
            expect(out.download() == out.host && drafts.download() == drafts.host,
                   text("pick among %d logits of %u levels", count, levels));
        }
    }
}

} // namespace bench
