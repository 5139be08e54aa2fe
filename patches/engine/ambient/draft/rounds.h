// What is drafted in each round of a server, and what the rounds have taught.
#pragma once

#include "ambient/draft/planner.h"

#include <chrono>

namespace ambient {

class LLAMA_API draft_rounds {
  public:
    draft_rounds(const llama_vocab *vocabulary, size_t sequences, std::optional<cost_table> given);
    draft_rounds(const draft_rounds &) = delete;

    // A reply begins or resumes. `text` is its prompt and its tokens so far. Unless it `shares`, it neither draws on
    // earlier replies nor joins them.
    void begin(int32_t sequence, const token_list &text, prompt_parts parts, bool shares);

    // The tokens that it has gained since.
    void follow(int32_t sequence, const token_list &gained);
    void finish(int32_t sequence) { replies[sequence].sources.finish(); }

    // Drops the text of all earlier replies, and what is kept of this sequence's last prompt.
    void forget(int32_t sequence);

    const reply_prospects &reply_of(int32_t sequence) const { return replies[sequence]; }

    struct member {
        int32_t sequence;
        int32_t most; // drafts that it has room for
    };

    // With `fixed_steps`, nothing is chosen.
    void start_round(const std::vector<member> &members, const round_limits &limits,
                     std::optional<int32_t> fixed_steps);

    int32_t steps() const { return plan.steps; }
    int32_t length_of(int32_t sequence) const { return lengths[sequence]; }

    // Whether the model's pass must wait for `compose`. Otherwise the drafter's tokens are the drafts.
    bool composes_first() const { return copies || times_chain; }
    token_list compose(int32_t sequence, const token_list &of_drafter);

    // The host has waited for the drafter, or the model has decoded so many tokens.
    void note_chain_end() { chain_end = clock::now(); }
    void note_pass(int32_t columns) { is_as_planned = columns == plan.columns(); }

    // Before the next step, or with `goes_on` false if the server idles.
    void end_round(bool goes_on);

    const draft_counts &counts() const { return counted; }
    const round_costs &costs() const { return known_costs; }
    size_t remembered_tokens() const { return earlier.tokens(); }

  private:
    using clock = std::chrono::steady_clock;

    rewriter forms;
    experiences earlier;
    std::vector<reply_prospects> replies;
    round_costs known_costs;
    draft_counts counted;

    round_plan plan;
    std::vector<int32_t> lengths; // by sequence
    bool copies = false, times_chain = false, is_block = false, is_as_planned = false;
    clock::time_point start;
    std::optional<clock::time_point> chain_end;
};

} // namespace ambient
