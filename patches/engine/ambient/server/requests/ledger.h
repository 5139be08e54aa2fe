// The requests in hand, and the records of the last ones. It reads no clock, and any thread may call it.
//
// A request's HTTP thread and its slots let go of it in either order. Whichever is last gets the finished record.
#pragma once

#include "ambient/server/requests/tally.h"

#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

namespace ambient {

// What the HTTP thread saw. The last two count only if the slots did not finish the reply.
struct reply_end {
    int status; // 0 if the client left before one was sent
    bool client_left, shows_error;
};

// Only the ledger changes it. The request's own thread may read what was settled before its tasks were posted.
struct open_request {
    request_record record;
    int32_t tasks = 0, seated = 0, finished = 0;
    bool is_waiting = false, is_cut_short = false, is_closed = false;
    std::optional<reply_end> answer;
};

enum class task_end { abandoned, stopped, cut_short };

struct queue_bounds {
    int32_t slots;
    int32_t limit; // of requests that wait ahead of a new one; 0 for none
};

class ledger {
  public:
    static constexpr size_t kept_records = 1000;
    static constexpr int client_closed_request = 499; // as nginx logs it

    explicit ledger(uint64_t first_id) : next_id(first_id) {}

    open_request arrive(const char *route, int64_t unix_ms, int64_t now);

    // False if the queue is full. A request is not refused for less urgent ones until twice the limit wait.
    bool enqueue(open_request &request, int32_t tasks, int64_t priority, queue_bounds bounds, int64_t now);

    void note_no_room_to_park(open_request &request);

    // A slot has taken one of the request's tasks, and will release it.
    void seat(open_request &request);
    std::optional<request_record> release(open_request &request, const slot_work &work, task_end end);

    std::optional<request_record> answer(open_request &request, reply_end end, int64_t now);

    // A guess at when a place in the queue comes free, from 1 to 60.
    int64_t seconds_to_retry(int32_t slots) const;

    // The oldest first.
    std::vector<request_record> recent() const;
    tally totals() const;

  private:
    mutable std::mutex mutex;
    uint64_t next_id;
    std::multiset<int64_t> waiting; // their priorities
    int64_t busy_slots = 0;
    std::deque<request_record> records;
    tally counted;

    void stop_waiting(open_request &request);
    std::optional<request_record> close_if_done(open_request &request);
};

} // namespace ambient
