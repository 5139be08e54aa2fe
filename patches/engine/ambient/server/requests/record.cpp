#include "ambient/server/requests/record.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <utility>

namespace ambient {
namespace {

int64_t earlier(int64_t one, int64_t other) { return one == 0 || other == 0 ? one + other : std::min(one, other); }

std::string thousandths(int64_t count) {
    return std::to_string(count / 1000) + "." + std::to_string(1000 + count % 1000).substr(1);
}

// Every string of a record is one of our own words, so none needs escaping.
std::string in_quotes(const std::string &word) { return '"' + word + '"'; }

} // namespace

void slot_work::add(const slot_work &other) {
    started = earlier(started, other.started);
    restored = earlier(restored, other.restored);
    first_token = earlier(first_token, other.first_token);
    last_token = std::max(last_token, other.last_token);
    cached += other.cached;
    read += other.read;
    generated += other.generated;
    drafted += other.drafted;
    accepted += other.accepted;
    shared += other.shared;
    parked_time = std::max(parked_time, other.parked_time);
    miss = std::max(miss, other.miss);
}

std::string request_record::name() const {
    char text[24];
    std::snprintf(text, sizeof text, "req_%016" PRIx64, id);
    return text;
}

// The phase in which a request ends lasts until that end.
phases request_record::split() const {
    int64_t at = arrived;
    const auto until = [&](int64_t point) {
        const int64_t start = at;
        at = point == 0 ? ended : std::clamp(point, at, ended);
        return at - start;
    };
    return {until(queued),           until(work.started),    until(work.restored),
            until(work.first_token), until(work.last_token), until(ended)};
}

std::string request_record::to_json() const {
    const phases time = split();
    const std::pair<const char *, std::string> fields[] = {
        {"id", in_quotes(name())},
        {"at", thousandths(unix_ms)},
        {"route", in_quotes(route)},
        {"status", std::to_string(status)},
        {"outcome", in_quotes(outcome_names[int(ending)])},
        {"priority", std::to_string(priority)},
        {"total_ms", thousandths(whole_time())},
        {"first_token_ms", has_first_token() ? thousandths(time_to_first_token()) : "null"},
        {"prepare_ms", thousandths(time.prepare)},
        {"wait_ms", thousandths(time.wait)},
        {"restore_ms", thousandths(time.restore)},
        {"prompt_ms", thousandths(time.prompt)},
        {"predicted_ms", thousandths(time.generate)},
        {"send_ms", thousandths(time.send)},
        {"parked_ms", thousandths(work.parked_time)},
        {"no_room_to_park", no_room_to_park ? "true" : "false"},
        {"cache_n", std::to_string(work.cached)},
        {"prompt_n", std::to_string(work.read)},
        {"shared_n", std::to_string(work.shared)},
        {"cache_miss", in_quotes(name_of(work.miss))},
        {"predicted_n", std::to_string(work.generated)},
        {"draft_n", std::to_string(work.drafted)},
        {"draft_n_accepted", std::to_string(work.accepted)},
    };
    std::string text;
    for (const auto &[key, value] : fields) {
        text += (text.empty() ? "{" : ",") + in_quotes(key) + ":" + value;
    }
    return text + "}";
}

} // namespace ambient
