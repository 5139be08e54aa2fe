#include "ambient/server/requests/ledger.h"

#include <algorithm>
#include <utility>

namespace ambient {
namespace {

outcome outcome_of(const open_request &request, const reply_end &end) {
    if (end.status >= 400) {
        return end.status == 429 ? outcome::busy : end.status < 500 ? outcome::refused : outcome::failed;
    }
    const bool is_whole = request.tasks > 0 && request.finished == request.tasks;
    if (!is_whole && (end.client_left || end.shows_error)) {
        return end.client_left ? outcome::hung_up : outcome::failed;
    }
    return request.is_cut_short ? outcome::length : outcome::stop;
}

} // namespace

open_request ledger::arrive(const char *route, int64_t unix_ms, int64_t now) {
    open_request request;
    request.record.route = route;
    request.record.unix_ms = unix_ms;
    request.record.arrived = now;
    const std::lock_guard<std::mutex> lock(mutex);
    request.record.id = next_id++;
    return request;
}

bool ledger::enqueue(open_request &request, int32_t tasks, int64_t priority, queue_bounds bounds, int64_t now) {
    const std::lock_guard<std::mutex> lock(mutex);
    stop_waiting(request);
    request.record.priority = priority;
    // Requests that free slots will take after the step in hand are not waiting for anyone.
    const int64_t free_slots = std::max<int64_t>(bounds.slots - busy_slots, 0), limit = bounds.limit;
    const int64_t ahead = std::distance(waiting.begin(), waiting.upper_bound(priority)) - free_slots;
    if (limit > 0 && (ahead >= limit || int64_t(waiting.size()) - free_slots >= 2 * limit)) {
        return false;
    }
    waiting.insert(priority);
    request.is_waiting = true;
    request.tasks += tasks;
    request.record.queued = request.record.queued > 0 ? request.record.queued : now;
    return true;
}

void ledger::note_no_room_to_park(open_request &request) {
    const std::lock_guard<std::mutex> lock(mutex);
    request.record.no_room_to_park = true;
}

void ledger::seat(open_request &request) {
    const std::lock_guard<std::mutex> lock(mutex);
    stop_waiting(request);
    request.seated++;
    busy_slots++;
}

std::optional<request_record> ledger::release(open_request &request, const slot_work &work, task_end end) {
    const std::lock_guard<std::mutex> lock(mutex);
    request.seated--;
    busy_slots--;
    request.finished += end != task_end::abandoned;
    request.is_cut_short |= end == task_end::cut_short;
    request.record.work.add(work);
    return close_if_done(request);
}

std::optional<request_record> ledger::answer(open_request &request, reply_end end, int64_t now) {
    const std::lock_guard<std::mutex> lock(mutex);
    stop_waiting(request);
    request.answer = end;
    request.record.status = end.client_left && end.status == 0 ? client_closed_request : end.status;
    request.record.ended = now;
    return close_if_done(request);
}

void ledger::stop_waiting(open_request &request) {
    if (std::exchange(request.is_waiting, false)) {
        waiting.erase(waiting.find(request.record.priority));
    }
}

// A slot may take a task whose client has just left, and release it after the record was closed.
std::optional<request_record> ledger::close_if_done(open_request &request) {
    if (!request.answer || request.seated > 0 || std::exchange(request.is_closed, true)) {
        return std::nullopt;
    }
    request.record.ending = outcome_of(request, *request.answer);
    if (records.size() == kept_records) {
        records.pop_front();
    }
    records.push_back(request.record);
    counted.add(request.record);
    return request.record;
}

int64_t ledger::seconds_to_retry(int32_t slots) const {
    constexpr int64_t sample = 16, second = 1000000;
    const std::lock_guard<std::mutex> lock(mutex);
    int64_t served = 0, time = 0;
    for (auto each = records.rbegin(); each != records.rend() && served < sample; ++each) {
        if (each->work.started > 0) {
            served++;
            time += each->ended - each->work.started;
        }
    }
    return std::clamp<int64_t>((time / std::max<int64_t>(served * slots, 1) + second - 1) / second, 1, 60);
}

std::vector<request_record> ledger::recent() const {
    const std::lock_guard<std::mutex> lock(mutex);
    return {records.begin(), records.end()};
}

tally ledger::totals() const {
    const std::lock_guard<std::mutex> lock(mutex);
    return counted;
}

} // namespace ambient
