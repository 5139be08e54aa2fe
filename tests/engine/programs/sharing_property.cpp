// Plays the server's part on one slot, for mixes of short and long jobs, and holds the rules of sharing to the manual.
#include "ambient/server/sharing.h"

#include <cstdio>
#include <cstdlib>
#include <random>

using namespace ambient;

namespace {

unsigned seed;

#define DEMAND(condition) ((condition) ? void() : (std::printf("seed %u: %s\n", seed, #condition), std::exit(1)))

constexpr int64_t step = 64;

struct visitor {
    slot_sharing::job job;
    int64_t whole; // its work in the end
    int64_t arrived, started = -1, ended = -1;
};

struct one_slot {
    slot_sharing rules;
    std::vector<visitor> all;
    std::vector<int> waiting;
    int seated = -1;
    int64_t now = 0, parked = 0, parks = 0;

    int add(int64_t prompt, int64_t whole, int64_t priority = 0) {
        const int id = int(all.size());
        all.push_back({{{priority, prompt}, id, 0, true}, whole, now});
        waiting.push_back(id);
        return id;
    }

    void note() { rules.note_progress(seated < 0 ? std::vector<slot_sharing::job>() : std::vector{all[seated].job}); }

    void park(int id) {
        DEMAND(id == seated && all[id].job.work > slot_sharing::long_work);
        rules.park(id);
        seated = -1, parked++, parks++;
    }

    void seat_newcomers() {
        for (auto each = waiting.begin(); each != waiting.end(); ++each) {
            const slot_sharing::job &newcomer = all[*each].job;
            if (const auto victim = rules.yields_to(newcomer)) {
                DEMAND(newcomer.priority <= all[*victim].job.priority);
                park(*victim);
            } else if (seated >= 0 || rules.keeps_from(newcomer, 1)) {
                continue;
            }
            seated = *each;
            all[seated].started = now;
            waiting.erase(each);
            return note();
        }
    }

    void advance() {
        seat_newcomers();
        if (parked > 0) {
            const int next = rules.next_to_resume();
            if (const auto victim = rules.yields_to_parked()) {
                park(*victim);
            }
            if (seated < 0) {
                rules.resume(seated = next);
                parked--;
            }
        }
        DEMAND(parked <= int64_t(slot_sharing::most_parked) && (seated >= 0 || waiting.empty()));
        now += step;
        if (seated >= 0) {
            visitor &own = all[seated];
            own.job.done += step;
            own.job.work = std::max(own.job.work, own.job.done);
            note();
            if (own.job.done >= own.whole) {
                own.ended = now;
                seated = -1;
                note();
            }
        }
    }

    void run_for(int64_t work) {
        for (const int64_t end = now + work; now < end;) {
            advance();
        }
    }
};

// Some of the turns think, and so become long themselves.
void turns_never_wait_and_are_never_parked(std::mt19937 &random) {
    one_slot server;
    for (unsigned count = 1 + random() % 3; count > 0; count--) {
        server.add(100, INT64_MAX);
    }
    server.run_for(20 * slot_sharing::turn);
    for (int count = 0; count < 50; count++) {
        const int id = server.add(100, step * (2 + random() % 90));
        server.run_for(server.all[id].whole);
        DEMAND(server.all[id].ended == server.now);
        server.run_for(2000 + random() % 20000);
    }
}

void long_jobs_take_whole_turns(std::mt19937 &random) {
    one_slot server;
    const int64_t count = 2 + random() % 4, time = 200 * slot_sharing::turn;
    for (int64_t i = 0; i < count; i++) {
        server.add(random() % 2 ? 100 : 20000, INT64_MAX);
    }
    server.run_for(time);
    DEMAND(server.parks <= time / slot_sharing::turn + 4 * count);
    for (const visitor &each : server.all) {
        DEMAND(each.job.done > time / count * 3 / 4);
    }
}

void parked_work_gets_a_fifth(std::mt19937 &random) {
    one_slot server;
    const int64_t priority = random() % 2, time = 100 * slot_sharing::turn;
    const int id = server.add(3 * slot_sharing::long_work, INT64_MAX, priority);
    server.advance();
    while (server.now < time) {
        if (server.waiting.empty()) {
            server.add(100, step * (2 + random() % 30));
        }
        server.advance();
    }
    const int64_t share = server.all[id].job.done;
    DEMAND(share > time / 5 * 9 / 10 && share < time / 5 * 11 / 10);
}

void every_job_ends(std::mt19937 &random) {
    one_slot server;
    int64_t work = 0;
    for (int count = 0; count < 60; count++) {
        const int64_t prompt = step * (1 + random() % (random() % 4 ? 4 : 400));
        work += server.all[server.add(prompt, prompt + step * (random() % 300), random() % 3)].whole;
        server.run_for(random() % 4000);
    }
    server.run_for(work);
    for (const visitor &each : server.all) {
        DEMAND(each.ended >= 0);
    }
}

} // namespace

int main() {
    for (seed = 0; seed < 100; seed++) {
        std::mt19937 random(seed);
        turns_never_wait_and_are_never_parked(random);
        long_jobs_take_whole_turns(random);
        parked_work_gets_a_fifth(random);
        every_job_ends(random);
    }
}
