// Keeps upstream's queues of tasks in the order of their priorities, and otherwise of their arrival.
#pragma once

#include <algorithm>
#include <iterator>
#include <utility>

namespace ambient {

template <typename Task> bool goes_before(const Task &one, const Task &other) {
    return std::pair(one.ambient_ticket.priority, one.id) < std::pair(other.ambient_ticket.priority, other.id);
}

// Moves a task that was just deferred to its place. One that was offered a slot and lost it so keeps its turn.
template <typename Queue> void place_last(Queue &deferred) {
    const auto last = std::prev(deferred.end());
    const auto place = std::upper_bound(deferred.begin(), last, *last, goes_before<typename Queue::value_type>);
    std::rotate(place, last, deferred.end());
}

// Requests that came during a step compete with the one that a free slot has called.
template <typename Queue> void bring_forward(Queue &tasks) {
    if (!tasks.front().ambient_ticket.request) {
        return;
    }
    auto first = tasks.begin();
    for (auto each = tasks.begin(); each != tasks.end(); ++each) {
        first = each->ambient_ticket.request && goes_before(*each, *first) ? each : first;
    }
    std::rotate(tasks.begin(), first, std::next(first));
}

} // namespace ambient
