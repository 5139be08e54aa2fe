// Chooses a round's draft steps and its width: those that promise the most tokens for their time.
#pragma once

#include "ambient/draft/costs.h"
#include "ambient/draft/prospects.h"

namespace ambient {

struct round_limits {
    int32_t shortest;   // if there are any
    int32_t longest;    // drafts of one sequence
    int32_t most_steps; // of the drafter
    int32_t columns;    // of the whole round, drafted or not
    bool is_bundled;    // otherwise the lengths must be equal
    bool may_copy;
    bool drafts_a_block; // whose time does not depend on how much of it is used
};

// A generating sequence.
struct round_member {
    reply_prospects *reply;
    int32_t most; // drafts that it has room for
};

struct round_plan {
    round_kind kind;
    int32_t steps = 0;
    std::vector<int32_t> lengths; // for each member

    int32_t columns() const;
};

// At most so many sequences have drafts in a round.
constexpr size_t most_drafting = 16;

LLAMA_API round_plan plan_round(const std::vector<round_member> &members, round_limits limits, round_costs &costs);

// So many steps for each member, or as many as fit, and no copies.
LLAMA_API round_plan fixed_round(const std::vector<round_member> &members, const round_limits &limits, int32_t steps);

} // namespace ambient
