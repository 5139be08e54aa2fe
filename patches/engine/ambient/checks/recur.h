// Checks the gated delta net against its CPU function, and that cuts, rollbacks and restores change no bit.
#pragma once

#include "ambient/checks/harness.h"

namespace ambient::checks {

struct recurrent_rig {
    recurrent_layout layout;
    int tokens;
    buffer<float> qkv{size_t(tokens) * layout.channels(), normal()};
    buffer<float> alpha{size_t(tokens) * layout.value_heads, normal(0, 8)};
    buffer<float> beta{size_t(tokens) * layout.value_heads, normal()};
    buffer<float> conv{size_t(4) * layout.channels(), normal(0, 0.5f)};
    buffer<float> dt_bias{size_t(layout.value_heads), normal(-2, 1)};
    buffer<float> decay_rate{size_t(layout.value_heads), normal(-0.05f, 0.01f)};
    buffer<float> cache{size_t(3) * layout.row_floats()};
    buffer<float> out{size_t(tokens) * layout.value_heads * delta_head};
    buffer<sequence_control> control{8};

    length_floor floor = {1e-6f, 0};

    // A trained head may forget within a token. The last one's log decay is about -50, and now and then so low that it
    // would swamp the later ones in a sum.
    recurrent_rig(recurrent_layout layout, int tokens) : layout(layout), tokens(tokens) {
        decay_rate.host.back() = -16, dt_bias.host.back() = 3;
        for (int token = 3; token < tokens; token += 16) {
            alpha.host[size_t(token + 1) * layout.value_heads - 1] = 1e7f;
        }
        decay_rate.upload(), dt_bias.upload(), alpha.upload();
    }

    recur_op bind(side where, int first, int count, int sequences = 1) {
        recur_op op = {layout, 0, count, sequences, floor};
        op.qkv = qkv.on(where) + first * layout.channels();
        op.alpha = alpha.on(where) + first * layout.value_heads;
        op.beta = beta.on(where) + first * layout.value_heads;
        op.conv = conv.on(where);
        op.dt_bias = dt_bias.on(where);
        op.decay_rate = decay_rate.on(where);
        op.control = control.on(where);
        op.cache = cache.on(where);
        op.out = out.on(where) + first * layout.value_heads * delta_head;
        return op;
    }

    void run_stepwise(int first, int count, int sequences = 1) {
        control.upload();
        launch_stepwise(bind(side::device, first, count, sequences));
    }

    void run_on_card(int first, int count, int sequences = 1) {
        control.upload();
        launch(bind(side::device, first, count, sequences));
    }
};

inline void check_recurrence(recurrent_layout layout, int tokens) {
    const std::string what = text("recurrence, %d heads, depth %d", layout.value_heads, layout.depth);
    recurrent_rig rig{layout, tokens};
    buffer<float> middle(layout.snapshot_floats()), last(layout.snapshot_floats());
    const int restore_at = tokens / 2;
    const auto straight = [&](side where) {
        return sequence_control{
            1, 0, -1, 0, tokens, 2, {restore_at - 1, tokens - 1}, {middle.on(where), last.on(where)}};
    };
    rig.control.host[0] = straight(side::host);
    run_reference(rig.bind(side::host, 0, tokens));
    rig.control.host[0] = straight(side::device);
    rig.run_stepwise(0, tokens);
    const std::vector<float> outputs = rig.out.download(), state = last.download();
    expect_close(outputs, rig.out.host, 2e-4, what);
    expect_close(state, last.host, 2e-4, what + ", state");

    for (const int start : {0, restore_at}) {
        const float spoilt = NAN;
        copy_to_card(rig.out.device + start * layout.value_heads * delta_head, &spoilt, sizeof spoilt);
        last.spoil();
        copy_to_card(rig.cache.device, middle.download().data(), middle.bytes());
        int half = 0, live = start ? 0 : -1;
        for (int at = start; at < tokens;) {
            const int count = std::min<int>(1 + random_bits() % std::max(7, layout.depth + 1), tokens - at),
                      kept = std::min(count, layout.depth);
            const int rejected = at + count == tokens ? 0 : random_bits() % (kept + 1);
            rig.control.host[0] = {0, half, live, 0, count, at + count == tokens, {count - 1}, {last.device}};
            rig.run_stepwise(at, count);
            at += count - rejected;
            const journal_plan plan = layout.plan(half, live, count);
            half = plan.half, live = count - plan.base_at - rejected;
        }
        expect(same_bits(rig.out.download().data(), outputs.data(), outputs.size()) &&
                   same_bits(last.download().data(), state.data(), state.size()),
               what + (start ? ": differs after a restore" : ": differs with rollbacks"));
    }

    // Two sequences at once, in rows out of order; the second continues from the snapshot.
    copy_to_card(rig.cache.device, middle.download().data(), middle.bytes());
    rig.out.spoil();
    rig.control.host[0] = {2, 1, -1, 0, restore_at}, rig.control.host[1] = {0, 0, 0, restore_at, restore_at};
    rig.run_stepwise(0, restore_at, 2);
    expect(same_bits(rig.out.download().data(), outputs.data(), outputs.size()), what + ": differs with two sequences");

    // And with unequal lengths, as in a bundle.
    const size_t token_floats = layout.value_heads * delta_head, second = restore_at * token_floats;
    copy_to_card(rig.cache.device, middle.download().data(), middle.bytes());
    rig.out.spoil();
    rig.control.host[0].tokens = 4, rig.control.host[1].tokens = 1;
    rig.run_on_card(0, 4, 2);
    const std::vector<float> bundled = rig.out.download();
    expect(same_bits(bundled.data(), outputs.data(), 4 * token_floats) &&
               same_bits(&bundled[second], &outputs[second], token_floats) &&
               !same_bits(&bundled[second], &outputs[second], token_floats + 1),
           what + ": differs in a bundle");
}

// Wide batches may round their operands to F16. Each batch here reads what the one before left: the base state, the
// journal after a rollback, and the convolution's inputs. Snapshots fall at the edges of runs and inside them.
inline void check_wide_recurrence(recurrent_layout layout, const std::vector<int> &batches, int sequences) {
    const double tolerance = rounds_wide_recurrences() ? 2e-2 : 1e-3;
    const std::string what = text("wide recurrence, %d heads, depth %d", layout.value_heads, layout.depth);
    recurrent_rig rig{layout, sequences * *std::max_element(batches.begin(), batches.end())};
    std::fill(rig.out.host.begin(), rig.out.host.end(), 0.0f);
    rig.out.upload();
    int half = 0, live = -1;
    for (const int count : batches) {
        const std::vector<int> after =
            count > narrow_columns ? std::vector{0, 5, 15, count - 1} : std::vector{count - 1};
        buffer<float> snapshots(after.size() * layout.snapshot_floats());
        const auto aim = [&](side where) {
            rig.control.host[0] = {2, half, live, 0, count, int32_t(after.size())},
            rig.control.host[1] = {0, half, live, count, count};
            for (size_t s = 0; s < after.size(); s++) {
                rig.control.host[0].snapshot_after[s] = after[s];
                rig.control.host[0].snapshot_to[s] = snapshots.on(where) + s * layout.snapshot_floats();
            }
        };
        aim(side::device);
        rig.run_on_card(0, count, sequences);
        const std::vector<float> outputs = rig.out.download();
        aim(side::host);
        if (live > 0) {
            const std::vector<float> cache = rig.cache.host;
            rig.control.host[0].live--;
            run_reference(rig.bind(side::host, 0, count, sequences));
            expect(worst_error(outputs, rig.out.host) > 10 * tolerance, what + ": a lost token would pass");
            rig.cache.host = cache, rig.control.host[0].live++;
        }
        run_reference(rig.bind(side::host, 0, count, sequences));
        expect_close(outputs, rig.out.host, tolerance, text("%s, %d tokens", what.c_str(), count));
        expect_close(snapshots.download(), snapshots.host, tolerance,
                     text("%s, %d tokens, snapshots", what.c_str(), count));
        const journal_plan plan = layout.plan(half, live, count);
        half = plan.half, live = count - plan.base_at - std::min(layout.depth, 1);
    }
}

// Whether a server drafts sets its journal's depth. The tokens after a prompt must not show it.
inline void check_any_depth_after_a_prompt() {
    constexpr int prompt = 40;
    recurrent_rig rig{{2, 6, 15}, prompt + 1};
    const auto next_token = [&](int depth, bool is_prompt) {
        rig.layout.depth = depth;
        rig.control.host[0] = {0, 0, -1, 0, prompt, 0, {}, {}, is_prompt};
        rig.run_on_card(0, prompt);
        const journal_plan plan = rig.layout.plan(0, -1, prompt, is_prompt);
        rig.control.host[0] = {0, plan.half, prompt - plan.base_at, 0, 1};
        rig.run_on_card(prompt, 1);
        return rig.out.download();
    };
    const std::vector<float> plain = next_token(0, true);
    expect(next_token(15, true) == plain, "recurrence: the journal's depth changes what follows a prompt");
    expect((next_token(15, false) != plain) == rounds_wide_recurrences(),
           "recurrence: journalled tokens should differ if a wide run rounds, and only then");
}

inline void check_recurrences(bool quick) {
    check_any_depth_after_a_prompt();
    check_wide_recurrence({2, 6, 3}, {33, 17, 32, 2, 67, 1}, 2);
    check_wide_recurrence({1, 2, 0}, {48, 1, 1, 33}, 1);
    check_wide_recurrence({1, 11, 20}, {40, 18, 17, 4}, 1);
    check_recurrence({2, 6, 15}, 70);
    check_recurrence({2, 6, 3}, 70);
    check_recurrence({2, 6, 31}, 140);
    check_recurrence({1, 2, 0}, 10);
    if (!quick) {
        check_wide_recurrence({16, 48, 15}, {512, 17, 4, 100}, 1);
        check_recurrence({16, 48, 3}, 150);
        check_recurrence({16, 32, 15}, 100);
    }
}

} // namespace ambient::checks
