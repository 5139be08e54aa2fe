// The server's part in handing drafts over on the card. Templates, because the slot's type is private to
// server-context.cpp.
#pragma once

#include "../../src/ambient-api.h"

#include <algorithm>

namespace ambient {

// Before drafting. With one slot at work, the coming batch holds only its last token and its drafts.
template <typename Slots> void allow_hand_over(const Slots &slots) {
    promised_drafts() = {};
    promised_drafts().is_allowed =
        std::count_if(slots.begin(), slots.end(), [](const auto &slot) { return slot.is_processing(); }) == 1;
}

// After the drafter has seen the decoded batch, and put its drafts there: the slot still holds the placeholders.
template <typename Slot> void take_handed_drafts(Slot &slot, const llama_batch &batch) {
    auto &drafts = slot.spec_draft;
    if (promised_drafts().sequence == slot.id && size_t(batch.n_tokens) == drafts.size() + 1) {
        drafts.assign(batch.token + 1, batch.token + batch.n_tokens);
        slot.prompt.tokens.keep_first(slot.prompt.n_tokens() - drafts.size());
        slot.prompt.tokens.insert(drafts);
    }
}

} // namespace ambient
