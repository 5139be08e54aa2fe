// Upstream hands its task queue to another thread during each decode, so that /metrics answers through a long prompt.
// A round does that three times while the card waits, and is short enough for the queue to wait instead.
#pragma once

#include "ambient/core/switches.h"

#include <functional>

namespace ambient {

// A member of the server's queue.
class hand_offs {
  public:
    void plan(bool only_generates) { keeps_queue = only_generates && enabled(feature::hand_offs); }

    // False if the queue is to be handed off for this work.
    bool run_here(const std::function<void()> &work) const {
        if (keeps_queue) {
            work();
        }
        return keeps_queue;
    }

  private:
    bool keeps_queue = false;
};

} // namespace ambient
