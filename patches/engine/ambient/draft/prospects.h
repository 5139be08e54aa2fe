// One reply's drafts: how many a round can expect to be right, which tokens they are, and how they then fared.
#pragma once

#include "ambient/draft/sources.h"

namespace ambient {

// For the report.
struct draft_counts {
    uint64_t passes = 0, tokens = 0; // of each reply, so a shared pass counts several times
    uint64_t steps_made = 0, steps_tested = 0, steps_right = 0;
    std::array<uint64_t, draft_sources> by_source = {};
    std::array<uint64_t, longest_draft> drafted = {}, accepted = {};
};

// What each column of a sequence is expected to add to a round's worth.
using draft_gains = std::array<float, longest_draft + 1>;

class LLAMA_API reply_prospects {
  public:
    explicit reply_prospects(rewriter &forms) : sources(forms) {}

    text_sources sources;

    void begin(const token_id *text, size_t count, prompt_parts parts, std::shared_ptr<experience> known);

    // Takes the tokens that the last round has yielded.
    void follow(const token_id *first, const token_id *end, draft_counts &counts);

    // Starts a round, by following the likeliest copies for up to so many tokens.
    void look_ahead(int32_t most_copies);

    // If the drafter makes so many steps.
    draft_gains gains_with(int32_t steps, bool may_copy) const;

    // Whether a copy may be better than one of the drafter's tokens.
    bool doubts_drafter(int32_t steps) const;

    // Takes the likelier of the drafter's token and a copy at each position, for as long as the drafter's fit.
    token_list compose(const token_list &chained, int32_t length, bool may_copy);

    // The drafter's tokens in this round.
    const token_list &of_drafter() const { return chained; }

  private:
    struct draft {
        token_id token;
        draft_source source;
    };

    // The drafter's hits in this reply, and those that the instructions' replies would suggest.
    float hits = 0, expected_hits = 0;
    uint8_t copyable = 0; // a bit for each of the last tokens

    // Of this round.
    int familiarity = 0;
    std::vector<copy_guess> foreseen;
    bool foresees_end = false;
    std::array<by_position, 3> of_steps; // where a copy is unlikely, likely and nearly certain
    by_position of_sequel;
    token_list chained;
    std::vector<draft> drafts;

    // The copies that would have been right since the drafter left the text that was foreseen; -1 after a wrong one.
    int32_t sequel_position = -1;
    int sequel_familiarity = 0;

    float step_chance(int32_t position, float copy_chance) const;
};

} // namespace ambient
