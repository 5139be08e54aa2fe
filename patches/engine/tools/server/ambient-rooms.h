// Keeps conversations that share a base prompt in slots of their own.
//
// Upstream sends a prompt to the most similar slot, so such conversations overwrite each other while other slots stand
// empty. A template, because the slot's type is private to server-context.cpp.
#pragma once

#include "ambient-checkpoints.h"
#include "ambient/switches.h"

namespace ambient {

// Returns the slot to use instead of `similar`, which is upstream's choice, or null to stay with that.
template <typename Slot> Slot *choose_room(std::vector<Slot> &slots, Slot *similar, const server_task &task) {
    if (!enabled(feature::rooms) || !similar || task.id_slot != -1 || !task.params.cache_prompt) {
        return nullptr;
    }
    const auto common_with = [&](const Slot &slot) {
        return int64_t(slot.prompt.tokens.get_common_prefix(task.tokens));
    };
    const int64_t best = common_with(*similar);
    if (similar->ambient_checkpoints.is_continued_by(best)) {
        return nullptr;
    }

    // A conversation is about to be lost. Rather copy the shared start to an empty slot, or else lose the oldest.
    Slot *oldest = similar;
    for (Slot &slot : slots) {
        if (slot.is_processing()) {
            continue;
        }
        if (slot.prompt.tokens.empty()) {
            slot.prompt_clear();
            slot.mem.seq_cp(similar->id, slot.id, -1, -1);
            slot.prompt = similar->prompt.clone();
            slot.lora = similar->lora;
            return &slot;
        }
        if (common_with(slot) + 2 * history_margin >= best && slot.t_last_used < oldest->t_last_used) {
            oldest = &slot;
        }
    }
    return oldest == similar ? nullptr : oldest;
}

} // namespace ambient
