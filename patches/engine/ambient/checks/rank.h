// Checks the kernels that rank tokens against their CPU functions.
#pragma once

#include "ambient/checks/harness.h"

namespace ambient::checks {

inline void check_picks() {
    for (const int count : {1, 1000, 16385, 248320}) {
        // Few distinct values make ties, many make one winner.
        for (const unsigned levels : {50u, 1u << 24}) {
            buffer<float> logits(2 * count, [&](size_t) { return -float(random_bits() % levels); });
            buffer<int32_t> out(2), drafts(4, [](size_t) { return -1; });
            buffer<int32_t> tokens(count, [](size_t i) { return int32_t(3 * i + 1); });
            run_on_both([&](side where) {
                const int32_t *const ids = count % 2 ? tokens.on(where) : nullptr;
                return pick_op{count, 2, 1, logits.on(where), ids, drafts.on(where), out.on(where)};
            });
            expect(out.download() == out.host && drafts.download() == drafts.host,
                   text("pick among %d logits of %u levels", count, levels));
        }
    }
}

// The scores agree within rounding, and the list is exactly what the CPU chooses from the card's scores.
inline void check_nominations(int tokens, int quota, int rows) {
    const token_groups vocabulary = {tokens, ceil_div(tokens, token_groups::most_members)};
    buffer<float> logits(size_t(rows) * tokens,
                         [make = normal(-3, 2)](size_t i) mutable { return i % 3 ? make(i) : 0; });
    buffer<float> scores(tokens, [](size_t i) { return float(i % 5); });
    buffer<int32_t> chosen(vocabulary.count * quota);
    const auto bind = [&](side where) {
        return nominate_op{vocabulary, rows, quota, logits.on(where), scores.on(where), chosen.on(where)};
    };
    run_on_both(bind);
    const std::string what = text("nominate %d of each group of %d tokens", quota, tokens);
    expect_close(scores.download(), scores.host, 1e-5, what);
    // Logits of zero raise no score above zero, so both sides now only fade the same scores.
    scores.host = scores.download();
    std::fill(logits.host.begin(), logits.host.end(), 0.0f);
    logits.upload();
    run_on_both(bind);
    expect(chosen.download() == chosen.host, what + ": other tokens");
}

inline void check_sifting(int tokens, int rows, unsigned levels) {
    buffer<float> logits(size_t(rows) * tokens, [&](size_t) { return float(random_bits() % levels) - levels / 2; });
    buffer<sifted_row> out(rows);
    run_on_both([&](side where) { return sift_op{out.on(where), tokens, rows, logits.on(where)}; });
    expect(same_bits(out.download().data(), out.host.data(), rows),
           text("sift %d logits of %u levels", tokens, levels));
}

inline void check_rankings(bool quick) {
    check_picks();
    check_nominations(4096, 256, 1);
    check_nominations(2053, 1, 5);
    check_sifting(1001, 2, 50);
    check_sifting(9003, 1, 1u << 24);
    if (!quick) {
        check_nominations(248320, 135, 4);
        check_sifting(248320, 4, 3);
        check_sifting(248320, 4, 1u << 24);
    }
}

} // namespace ambient::checks
