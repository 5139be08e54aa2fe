// Seeded properties of the schedule, which says whose prompt is read.
#include "ambient/server/schedule.h"

#include <cstdio>
#include <map>
#include <random>

namespace {

using namespace ambient;

constexpr int64_t slice = 512;

void require(bool holds, const char *what, unsigned seed) {
    if (!holds) {
        std::printf("FAILED with seed %u: %s\n", seed, what);
        std::exit(1);
    }
}

// Slots 0 and 1 read long prompts, while the others take short turns without a pause.
void check_schedule(unsigned seed) {
    std::mt19937 random(seed);
    struct request {
        int64_t read, left, generated, reply, since;
    };
    const int32_t long_slots = 1 + random() % 2, slots = long_slots + 1 + random() % 6;
    std::map<int32_t, request> requests;
    int64_t clock = 0, long_work = 0;
    for (int32_t slot = 0; slot < long_slots; slot++) {
        requests[slot] = {0, int64_t(5000 + random() % 25000), 0, 0, 0};
        long_work += requests[slot].left + slice;
    }
    schedule turns;
    for (int32_t unfinished = long_slots; unfinished > 0;) {
        std::vector<schedule::prompt> prompts;
        std::optional<int64_t> youngest;
        for (int32_t slot = 0; slot < slots; slot++) {
            if (slot >= long_slots && !requests.count(slot)) {
                requests[slot] = {0, int64_t(1 + random() % 150), 0, int64_t(10 + random() % 100), clock};
            }
            if (const auto found = requests.find(slot); found != requests.end() && found->second.left > 0) {
                prompts.push_back({slot, found->second.read, found->second.left});
            } else if (found != requests.end()) {
                youngest = std::min(youngest.value_or(INT64_MAX), found->second.generated);
            }
        }
        const std::vector<int32_t> admitted = turns.admit(prompts, youngest, slice);
        require(youngest || !admitted.empty(), "the card is never idle while a prompt waits", seed);
        const int64_t before = clock;
        for (auto each = requests.begin(); each != requests.end();) {
            const bool ends = each->second.left == 0 && (each->second.generated += 2) >= each->second.reply;
            each = ends ? requests.erase(each) : std::next(each);
        }
        for (const int32_t slot : admitted) {
            request &next = requests.at(slot);
            const int64_t tokens = std::min(next.left, slice);
            require(slot < long_slots || before - next.since <= 3 * slice, "a short prompt waits for a step or two",
                    seed);
            next.read += tokens, next.left -= tokens, clock += tokens;
            if (slot < long_slots && next.left == 0) {
                requests.erase(slot);
                unfinished--;
            }
        }
        require(clock - before <= 2 * slice, "a step reads two slices at most", seed);
        clock += youngest ? schedule::round_work : 0;
        require(clock <= 7 * long_work, "long prompts get their share", seed);
    }
    require(clock >= 2 * long_work, "and no more than that", seed);
}

} // namespace

int main() {
    for (unsigned seed = 0; seed < 120; seed++) {
        check_schedule(seed);
    }
}
