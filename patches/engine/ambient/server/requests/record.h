// What is kept of a generating request. Nothing in it comes from the request's text.
#pragma once

#include "ambient/cache/miss.h"

#include <cstdint>
#include <string>

namespace ambient {

enum class outcome { stop, length, hung_up, refused, busy, failed };
constexpr const char *outcome_names[] = {"stop", "length", "hung_up", "refused", "busy", "failed"};

// What slots did for a request. Times are microseconds on ggml's clock, and 0 for a point that was not reached.
struct slot_work {
    int64_t started = 0, restored = 0, first_token = 0, last_token = 0;
    int64_t cached = 0, read = 0, generated = 0, drafted = 0, accepted = 0;
    int64_t shared = 0;      // prompt tokens that an earlier prompt also started with
    int64_t parked_time = 0; // which lies between those points
    cache_miss miss = cache_miss::unknown;

    // For a request with several prompts or choices.
    void add(const slot_work &other);
};

// The parts of a request's time in microseconds. They follow each other, and add up to the whole.
struct phases {
    int64_t prepare, wait, restore, prompt, generate, send;
};

struct request_record {
    uint64_t id = 0;
    const char *route = "";
    int64_t unix_ms = 0, priority = 0;
    int64_t arrived = 0, queued = 0, ended = 0;
    slot_work work;
    bool no_room_to_park = false; // for the work that it waited behind
    int status = 0;
    outcome ending = outcome::failed;

    std::string name() const;
    phases split() const;
    int64_t whole_time() const { return ended - arrived; }

    // A slot may make one more token before it hears of a hang-up.
    bool has_first_token() const { return work.first_token > 0 && work.first_token <= ended; }
    int64_t time_to_first_token() const { return work.first_token - arrived; }

    std::string to_json() const;
};

inline double milliseconds(int64_t microseconds) { return double(microseconds) / 1000; }

} // namespace ambient
