// What speculative.cpp calls. It is included there, after the base class of upstream's drafters.
#pragma once

#include "ambient/core/options.h"
#include "ambient/draft/drafter.h"
#include "ambient/tree/speculation.h"

namespace ambient {

// Adds the engine's drafter to `kinds`, unless the drafting is left to upstream's.
template <typename Kinds> bool add_drafter(Kinds &kinds, const common_params_speculative &params, uint32_t sequences) {
    const auto &given = params.draft;
    auto ours = given.ctx_tgt && given.ctx_dft
                    ? drafter::create({given.ctx_tgt, given.ctx_dft, sequences, given.n_max, given.n_min, given.p_min})
                    : nullptr;
    if (!ours) {
        return false;
    }
    kinds.push_back(
        std::make_unique<speculation<drafter>>(std::move(ours), sequences, given.n_max + options().copied_drafts));
    return true;
}

// The target needs outputs for copied drafts too.
inline void leave_room_for_copies(int32_t &longest, const common_params_speculative &params) {
    longest = std::max(longest, params.draft.n_max + options().copied_drafts);
}

} // namespace ambient
