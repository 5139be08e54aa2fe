#include "ambient/server/requests/tally.h"

#include <algorithm>
#include <cstdio>

namespace ambient {
namespace {

std::string heading(const std::string &name, const char *type, const char *help) {
    return "# HELP " + name + " " + help + "\n# TYPE " + name + " " + type + "\n";
}

std::string seconds(int64_t microseconds) {
    char text[32];
    std::snprintf(text, sizeof text, "%.15g", double(microseconds) / 1e6);
    return text;
}

} // namespace

void tally::histogram::add(int64_t microseconds) {
    const auto holds = [&](int64_t bound) { return microseconds <= bound * 1000; };
    counts[std::find_if(std::begin(bounds_ms), std::end(bounds_ms), holds) - bounds_ms]++;
    sum += microseconds;
}

std::string tally::histogram::lines(const std::string &name, const char *help) const {
    std::string text = heading(name, "histogram", help);
    uint64_t count = 0;
    for (size_t i = 0; i < counts.size(); i++) {
        const std::string bound = i < std::size(bounds_ms) ? seconds(bounds_ms[i] * 1000) : "+Inf";
        count += counts[i];
        text += name + "_bucket{le=\"" + bound + "\"} " + std::to_string(count) + "\n";
    }
    return text + name + "_sum " + seconds(sum) + "\n" + name + "_count " + std::to_string(count) + "\n";
}

// A request that never joined the queue is answered at once, and would flatter the times.
void tally::add(const request_record &record) {
    outcomes[size_t(record.ending)]++;
    if (record.queued > 0) {
        wait.add(record.split().wait);
        whole_time.add(record.whole_time());
    }
    if (record.has_first_token()) {
        first_token.add(record.time_to_first_token());
    }
}

std::string tally::prometheus_lines() const {
    const std::string requests = "ambient:requests_total";
    std::string text = heading(requests, "counter", "Generating requests that have ended");
    for (size_t i = 0; i < outcomes.size(); i++) {
        text += requests + "{outcome=\"" + outcome_names[i] + "\"} " + std::to_string(outcomes[i]) + "\n";
    }
    return text + wait.lines("ambient:request_wait_seconds", "Time that a request waited for a slot and its turn") +
           first_token.lines("ambient:request_first_token_seconds", "Time from a request to its first token") +
           whole_time.lines("ambient:request_duration_seconds", "Time from a request to the end of its reply");
}

} // namespace ambient
