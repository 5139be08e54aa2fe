// Who has the slots when there are too few: which job is parked for a newcomer, and when it resumes.
//
// Work is counted as the schedule counts it, and no clock is read.
#pragma once

#include "ambient/server/schedule.h"

#include <utility>

namespace ambient {

class slot_sharing {
  public:
    // A reply's length is unknown, so `work` is the uncached prompt and what has been generated so far.
    struct claim {
        int64_t priority;
        int64_t work;
    };

    struct job : claim {
        int id;
        int64_t done; // of that work
        bool may_park;
    };

    static constexpr int64_t long_work = schedule::least_reply_work;

    // Long jobs that are alike have the slot for so long each, which dwarfs the copies between them.
    static constexpr int64_t turn = 4 * long_work;

    // Once parked work has been passed over for `patience` times this, it keeps a slot for so long against anyone.
    static constexpr int64_t owed_turn = 2 * long_work;

    // A flood of requests must not turn the whole cache into parked work.
    static constexpr size_t most_parked = 8;

    static bool outranks(const claim &one, const claim &other) {
        return other.work > long_work &&
               (one.priority == other.priority ? 2 * one.work < other.work : one.priority < other.priority);
    }

    // Takes all the jobs that are in slots.
    void note_progress(const std::vector<job> &seated) {
        std::vector<entry> now;
        for (const job &each : seated) {
            const auto known = find(running, each.id);
            entry &next = now.emplace_back(known == running.end() ? entry() : *known);
            const int64_t work = each.done - next.done;
            static_cast<job &>(next) = each;
            const bool is_share = next.was_parked && (parked.empty() || !outranks(next, parked.front()));
            owed = std::max<int64_t>(owed + (is_share ? -schedule::patience * work : parked.empty() ? 0 : work), 0);
        }
        running = std::move(now);
    }

    // Whether so many free slots are all due to parked jobs.
    bool keeps_from(const claim &newcomer, size_t free_slots) const {
        const auto goes_first = [&](const entry &each) {
            return (is_due() && &each == &parked.front()) || !outranks(newcomer, each);
        };
        return size_t(std::count_if(parked.begin(), parked.end(), goes_first)) >= free_slots;
    }

    std::optional<int> yields_to(const claim &newcomer) const {
        return weakest([&](const entry &each) { return parked.size() < most_parked && outranks(newcomer, each); });
    }

    // The oldest that no other outranks, or that is owed a turn. Something must be parked.
    int next_to_resume() const { return next_entry().id; }

    std::optional<int> yields_to_parked() const {
        const entry &next = next_entry();
        return weakest([&](const entry &each) {
            const bool has_had_turn = each.done - each.seated_at >= turn && !outranks(each, next);
            return (is_due() && each.work > long_work) || outranks(next, each) || has_had_turn;
        });
    }

    void park(int id) {
        const auto found = find(running, id);
        parked.push_back(*found);
        running.erase(found);
    }

    // The job could not be parked, and is not asked again for a turn.
    void spare(int id) {
        entry &spared = *find(running, id);
        spared.safe_until = spared.done + turn;
    }

    void resume(int id) {
        entry resumed = *find(parked, id);
        resumed.was_parked = true;
        resumed.seated_at = resumed.done;
        if (is_due()) {
            resumed.safe_until = resumed.done + owed_turn;
            owed = 0;
        }
        parked.erase(find(parked, id));
        running.push_back(resumed);
    }

    void discard(int id) {
        parked.erase(find(parked, id));
        owed = parked.empty() ? 0 : owed;
    }

  private:
    struct entry : job {
        int64_t seated_at = 0, safe_until = 0; // in its work done
        bool was_parked = false;
    };

    std::vector<entry> running, parked; // the latter in the order in which they were parked
    int64_t owed = 0;

    static std::vector<entry>::iterator find(std::vector<entry> &entries, int id) {
        return std::find_if(entries.begin(), entries.end(), [&](const entry &each) { return each.id == id; });
    }

    bool is_due() const { return owed >= schedule::patience * owed_turn; }

    const entry &next_entry() const {
        return *std::find_if(parked.begin(), parked.end(), [&](const entry &each) {
            return is_due() || std::none_of(parked.begin(), parked.end(),
                                            [&](const entry &other) { return outranks(other, each); });
        });
    }

    // The least urgent and then the largest of the running jobs that must yield.
    template <typename Filter> std::optional<int> weakest(Filter must_yield) const {
        const entry *found = nullptr;
        for (const entry &each : running) {
            if (each.may_park && each.done >= each.safe_until && must_yield(each) &&
                (!found || std::pair(each.priority, each.work) > std::pair(found->priority, found->work))) {
                found = &each;
            }
        }
        return found ? std::optional(found->id) : std::nullopt;
    }
};

} // namespace ambient
