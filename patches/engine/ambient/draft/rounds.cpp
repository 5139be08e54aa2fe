#include "ambient/draft/rounds.h"

#include <utility>

namespace ambient {

draft_rounds::draft_rounds(const llama_vocab *vocabulary, size_t sequences, std::optional<cost_table> given)
    : forms(vocabulary), replies(sequences, reply_prospects(forms)), known_costs(std::move(given)), lengths(sequences) {
}

void draft_rounds::begin(int32_t sequence, const token_list &text, prompt_parts parts, bool shares) {
    const size_t instructions = std::min(parts.instructions, text.size());
    replies[sequence].begin(text.data(), text.size(), parts,
                            shares ? earlier.with(text.data(), instructions) : earlier.unshared());
}

void draft_rounds::follow(int32_t sequence, const token_list &gained) {
    replies[sequence].follow(gained.data(), gained.data() + gained.size(), counted);
}

void draft_rounds::forget(int32_t sequence) {
    earlier.forget();
    forms.forget();
    replies[sequence].begin(nullptr, 0, {}, earlier.unshared());
}

void draft_rounds::start_round(const std::vector<member> &members, const round_limits &limits,
                               std::optional<int32_t> fixed_steps) {
    start = clock::now();
    chain_end.reset();
    std::vector<round_member> planned;
    for (const member &each : members) {
        planned.push_back({&replies[each.sequence], each.most});
    }
    plan = fixed_steps ? fixed_round(planned, limits, *fixed_steps) : plan_round(planned, limits, known_costs);
    std::fill(lengths.begin(), lengths.end(), 0);
    copies = false;
    for (size_t i = 0; i < members.size(); i++) {
        const int32_t length = lengths[members[i].sequence] = plan.lengths[i];
        copies = copies ||
                 (limits.may_copy && !fixed_steps && (length > plan.steps || planned[i].reply->doubts_drafter(length)));
    }
    is_block = limits.drafts_a_block;
    times_chain = !fixed_steps && !is_block && plan.steps > 0 && known_costs.wants_chain_timed(plan.kind, plan.steps);
}

token_list draft_rounds::compose(int32_t sequence, const token_list &of_drafter) {
    const int32_t length = copies ? lengths[sequence] : std::min(lengths[sequence], int32_t(of_drafter.size()));
    return replies[sequence].compose(of_drafter, length, copies);
}

void draft_rounds::end_round(bool goes_on) {
    const auto ms_until = [&](clock::time_point end) {
        return std::chrono::duration<double, std::milli>(end - start).count();
    };
    if (std::exchange(is_as_planned, false) && goes_on) {
        known_costs.note(plan.kind, plan.columns(), is_block ? 0 : plan.steps, ms_until(clock::now()),
                         chain_end ? std::optional(ms_until(*chain_end)) : std::nullopt);
    }
}

} // namespace ambient
