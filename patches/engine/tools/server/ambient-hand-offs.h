// Upstream hands its task queue to another thread during each decode, so that /metrics answers through a long prompt.
// A round does that three times while the card waits, and is short enough for the queue to wait instead.
#pragma once

#include "ambient/switches.h"

#include <algorithm>

namespace ambient {

inline thread_local bool keeps_queue = false;

template <typename Slots, typename State> void plan_hand_offs(const Slots &slots, State generating) {
    keeps_queue = enabled(feature::hand_offs) && std::all_of(slots.begin(), slots.end(), [&](const auto &slot) {
                      return !slot.is_processing() || slot.state == generating;
                  });
}

} // namespace ambient
