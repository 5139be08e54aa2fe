// What the servers of some trees do themselves.
#pragma once

#include "ambient/tree/traits.h"

// Newer trees declare a slot's prompt here.
#if __has_include("server-slot-sched.h")
#include "server-slot-sched.h"
#endif

#include <cstring>

namespace ambient {

// Such a tree appends the drafter's cache to a saved slot, after our part.
constexpr bool saves_drafter_with_slot = AMBIENT_TREE_SAVES_DRAFTER_WITH_SLOT;

// Whether these four bytes of a saved slot start one of upstream's own appendices.
inline bool starts_upstream_appendix(const char *mark) {
    return saves_drafter_with_slot && (std::memcmp(mark, "SCKP", 4) == 0 || std::memcmp(mark, "SDFT", 4) == 0);
}

// Whether a slot's drafts were sampled, and are to be accepted by their probabilities.
template <typename Slot> bool has_sampled_drafts([[maybe_unused]] const Slot &slot) {
#if AMBIENT_TREE_MAY_SAMPLE_DRAFTS
    return !slot.spec_draft_q.empty();
#else
    return false;
#endif
}

} // namespace ambient
