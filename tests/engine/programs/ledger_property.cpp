// Requests come, wait, run and leave in any order. Each leaves one record, and the queue keeps its order and its bound.
#include "ambient/server/adapter-turns.h"
#include "ambient/server/requests/ledger.cpp"
#include "ambient/server/requests/order.h"
#include "ambient/server/requests/record.cpp"
#include "ambient/server/requests/tally.cpp"
#include "ambient/server/requests/ticket.h"

#include <cstdlib>
#include <list>
#include <random>

using namespace ambient;

namespace {

unsigned seed;

#define DEMAND(condition) ((condition) ? void() : (std::printf("seed %u: %s\n", seed, #condition), std::exit(1)))

struct visitor {
    open_request open;
    int64_t priority = 0, seated_at = 0;
    bool waits = false, is_answered = false, is_closed = false, has_finished = false, saw_error = false;
};

void every_request_leaves_one_record(std::mt19937 &random) {
    const queue_bounds bounds = {1 + int32_t(random() % 3), 1 + int32_t(random() % 4)};
    ledger book(0);
    std::list<visitor> visitors;
    std::vector<uint64_t> closed;
    int64_t now = 1, refusals = 0;
    const auto count = [&](auto is_counted) { return std::count_if(visitors.begin(), visitors.end(), is_counted); };
    const auto take = [&](visitor &who, const std::optional<request_record> &record) {
        DEMAND(record.has_value() == (who.is_answered && who.seated_at == 0 && !who.is_closed));
        if (record) {
            const phases time = record->split();
            DEMAND(std::min({time.prepare, time.wait, time.restore, time.prompt, time.generate, time.send}) >= 0);
            DEMAND(time.prepare + time.wait + time.restore + time.prompt + time.generate + time.send ==
                   record->whole_time());
            DEMAND(record->ending == (record->queued == 0 ? outcome::busy
                                      : who.has_finished  ? outcome::stop
                                      : who.saw_error     ? outcome::failed
                                                          : outcome::hung_up));
            who.is_closed = true;
            closed.push_back(record->id);
        }
    };
    const auto leave = [&](visitor &who, reply_end end) {
        who.is_answered = true;
        who.waits = false;
        take(who, book.answer(who.open, end, now));
    };
    for (int step = 0; step < 9000; step++) {
        now += 1 + random() % 5000;
        const int64_t free_slots = bounds.slots - count([](const visitor &each) { return each.seated_at > 0; });
        if (visitors.empty() || random() % 3 == 0) {
            const int64_t priority = int64_t(random() % 3) - 1;
            const int64_t ahead = count([&](const visitor &each) { return each.waits && each.priority <= priority; });
            const int64_t all = count([](const visitor &each) { return each.waits; });
            visitor &who = visitors.emplace_back(visitor{book.arrive("/completion", 0, now), priority});
            who.waits = book.enqueue(who.open, 1, priority, bounds, ++now);
            DEMAND(who.waits == (ahead < bounds.limit + free_slots && all < 2 * bounds.limit + free_slots));
            if (!who.waits) {
                refusals++;
                DEMAND(book.seconds_to_retry(bounds.slots) >= 1);
                leave(who, {429, false, false});
            }
            continue;
        }
        const auto who = std::next(visitors.begin(), random() % visitors.size());
        const bool may_be_seated = who->open.record.queued > 0 && !who->has_finished && free_slots > 0;
        if (who->seated_at > 0 && random() % 2 == 0) {
            slot_work work;
            work.started = work.restored = std::exchange(who->seated_at, 0);
            work.first_token = work.last_token = random() % 2 == 0 ? now : 0;
            who->has_finished = work.first_token > 0;
            take(*who, book.release(who->open, work, who->has_finished ? task_end::stopped : task_end::abandoned));
        } else if (who->seated_at == 0 && may_be_seated && random() % 2 == 0) {
            book.seat(who->open); // even if its client has just left
            who->seated_at = now;
            who->waits = false;
        } else if (!who->is_answered && (who->has_finished || random() % 3 == 0)) {
            who->saw_error = random() % 4 == 0;
            leave(*who, {200, !who->saw_error, who->saw_error});
        }
        visitors.remove_if([&](const visitor &each) { return each.is_closed && each.seated_at == 0 && random() % 2; });
    }
    const std::vector<request_record> kept = book.recent();
    DEMAND(refusals > 10 && closed.size() > ledger::kept_records && kept.size() == ledger::kept_records);
    DEMAND(std::equal(kept.rbegin(), kept.rend(), closed.rbegin(), [](auto &one, auto id) { return one.id == id; }));
    const std::string served = "duration_seconds_count " + std::to_string(closed.size() - refusals) + "\n";
    DEMAND(book.totals().prometheus_lines().find(served) != std::string::npos);
}

struct task {
    int id;
    ticket ambient_ticket;
};

// Upstream's loop with one slot, which is freed during a step or not at all.
void a_free_slot_goes_to_the_most_urgent(std::mt19937 &random) {
    std::deque<task> fresh, deferred;
    std::set<std::pair<int64_t, int>> waiting;
    bool is_busy = false;
    for (int step = 0, id = 0; step < 500; step++) {
        for (int count = random() % 5 / 2; count > 0; count--) {
            fresh.push_back({id++, {std::make_shared<open_request>(), int64_t(random() % 4)}});
            waiting.emplace(fresh.back().ambient_ticket.priority, fresh.back().id);
        }
        is_busy = is_busy && random() % 4 == 0;
        if (!is_busy && !deferred.empty()) {
            fresh.push_front(deferred.front());
            deferred.pop_front();
        }
        for (; !fresh.empty(); fresh.pop_front()) {
            bring_forward(fresh);
            if (std::exchange(is_busy, true)) {
                deferred.push_back(fresh.front());
                place_last(deferred);
            } else {
                DEMAND(fresh.front().id == waiting.extract(waiting.begin()).value().second);
            }
        }
    }
}

void no_adapter_rests_for_more_than_a_turn_of_each_other_slot(std::mt19937 &random) {
    constexpr int32_t slots = 5, steps_of_a_turn = 4;
    adapter_turns turns;
    std::vector<int32_t> adapter(slots), rested(slots); // 0 is an idle slot
    for (int step = 0; step < 2000; step++) {
        if (const int32_t slot = random() % (8 * slots); slot < slots) {
            adapter[slot] = adapter[slot] == 0 ? 1 + random() % 3 : 0;
        }
        std::vector<int32_t> busy;
        for (int32_t slot = 0; slot < slots; slot++) {
            busy.insert(busy.end(), adapter[slot] > 0, slot);
        }
        const auto resting = turns.resting(busy, [&](int32_t a, int32_t b) { return adapter[a] == adapter[b]; });
        std::set<int32_t> running;
        for (int32_t slot = 0; slot < slots; slot++) {
            const bool rests = std::count(resting.begin(), resting.end(), slot) > 0;
            rested[slot] = rests ? rested[slot] + 1 : 0;
            DEMAND(rested[slot] <= (slots - 1) * steps_of_a_turn);
            if (adapter[slot] > 0 && !rests) {
                running.insert(adapter[slot]);
            }
        }
        DEMAND(running.size() == (busy.empty() ? 0 : 1));
        turns.spend(1, steps_of_a_turn);
    }
}

} // namespace

int main() {
    for (seed = 0; seed < 40; seed++) {
        std::mt19937 random(seed);
        every_request_leaves_one_record(random);
        a_free_slot_goes_to_the_most_urgent(random);
        no_adapter_rests_for_more_than_a_turn_of_each_other_slot(random);
    }
}
