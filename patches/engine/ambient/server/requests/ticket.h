// What upstream's request, its tasks and their slots carry, so that each finds the request's record.
#pragma once

#include "ambient/cache/miss.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

struct server_slot_stats;

namespace ambient {

struct open_request;

// Empty for whatever does not generate.
struct ticket {
    std::shared_ptr<open_request> request;
    int64_t priority = 0;
};

// Part of a slot's statistics, which upstream copies into each result that shows `timings`.
struct slot_ticket {
    std::shared_ptr<open_request> request;
    cache_lookup lookup;
    int64_t restore_time = 0, parked_time = 0;
};

struct further_timings {
    std::vector<std::pair<const char *, std::string>> words;
    std::vector<std::pair<const char *, double>> times;
};
further_timings timings_of(const server_slot_stats &stats);

// A template, because the trees have different JSON types.
template <typename Json> void add_timings(Json &timings, const server_slot_stats &stats) {
    const further_timings further = timings_of(stats);
    for (const auto &[name, word] : further.words) {
        timings[name] = word;
    }
    for (const auto &[name, time] : further.times) {
        timings[name] = time;
    }
}

} // namespace ambient
