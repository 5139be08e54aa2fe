// Notices at once that a client has hung up, so that its next call does not wait for the slot.
#pragma once

#include "ambient/core/switches.h"

#include <chrono>
#include <condition_variable>

namespace ambient {

// Upstream looks at the connection after a second. In older trees that must be one with no result for anyone, which
// never comes while another slot streams or /metrics is polled. Reporting a timeout sends the caller to look, and then
// back for its result. The wait is shorter than reading a request takes, or the client's next call would find its slot
// busy and take another.
inline std::cv_status await_result(std::condition_variable &results, std::unique_lock<std::mutex> &lock,
                                   std::chrono::steady_clock::time_point deadline) {
    if (!enabled(feature::hang_ups)) {
        return results.wait_until(lock, deadline);
    }
    results.wait_for(lock, std::chrono::milliseconds(1));
    return std::cv_status::timeout;
}

inline std::cv_status await_result(std::condition_variable &results, std::unique_lock<std::mutex> &lock, int seconds) {
    return await_result(results, lock, std::chrono::steady_clock::now() + std::chrono::seconds(seconds));
}

} // namespace ambient
