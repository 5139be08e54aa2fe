// The HTTP library starts a thread only if none is idle, so of two connections that come before the last idle one has
// woken, the second waits unseen for a whole reply: outside the queue's order, and before its record's clock starts.
#pragma once

#include <cstddef>

namespace ambient {

inline bool needs_thread(size_t connections_waiting, size_t idle_threads, size_t threads, size_t most_threads) {
    return connections_waiting > idle_threads && threads < most_threads;
}

} // namespace ambient
