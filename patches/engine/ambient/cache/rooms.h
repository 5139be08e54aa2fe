// Keeps conversations that share a base prompt in slots of their own.
//
// Upstream sends a prompt to the most similar slot, so such conversations overwrite each other while other slots stand
// empty. A template, because the slot's type is private to server-context.cpp.
#pragma once

#include "ambient/cache/checkpoints.h"
#include "ambient/ops/switches.h"

namespace ambient {

// Returns the slot to use instead of `similar`, which is upstream's choice, or null to stay with that.
template <typename Slot>
Slot *choose_room(std::vector<Slot> &slots, Slot *similar, const server_task &task, server_prompt_cache *host_cache) {
    // A request that names a busy slot has to wait. Upstream would first load its cached state under the running one.
    if (similar && similar->is_processing()) {
        return similar;
    }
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

    // Nobody will ask for the old version again, so it is neither saved to the host nor kept at another room's cost.
    for (Slot &slot : slots) {
        if (!slot.is_processing() && slot.ambient_checkpoints.is_revised_by(slot.prompt.tokens, task.tokens)) {
            return &slot;
        }
    }

    // A conversation is about to be lost. Rather take an empty slot, or else lose the oldest.
    const auto last_use = [](const Slot &slot) { return slot.prompt.tokens.empty() ? -1 : slot.t_last_used; };
    Slot *oldest = similar;
    for (Slot &slot : slots) {
        if (!slot.is_processing() && last_use(slot) < last_use(*oldest)) {
            oldest = &slot;
        }
    }
    if (oldest == similar) {
        return nullptr;
    }
    if (oldest->prompt.tokens.empty() || common_with(*oldest) + 2 * history_margin < best) {
        if (host_cache && oldest->prompt_save(*host_cache)) {
            host_cache->update();
        }
        oldest->prompt_clear();
        oldest->mem.seq_cp(similar->id, oldest->id, -1, -1);
        oldest->prompt = similar->prompt.clone();
        oldest->lora = similar->lora;
    }
    return oldest;
}

} // namespace ambient
