// Which prompts are read in a step. Slots that generate always take part, and a prompt gets one micro-batch at a time.
//
// Work is counted in prompt tokens, and no clock is read. Short work goes first, and what has to wait gets a fifth of
// the time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace ambient {

class schedule {
  public:
    struct prompt {
        int32_t slot;
        int64_t read; // tokens so far, without the cached ones
        int64_t left;
    };

    static constexpr int64_t round_work = 40, generated_token_work = 16;

    // A reply is expected to go on for as long again, and for at least so much work.
    static constexpr int64_t least_reply_work = 2048;

    // Slices' worth of other work, after which a waiting prompt gets one.
    static constexpr int64_t patience = 4;

    // Returns the slots. `youngest_reply` is the fewest tokens that a generating slot has made.
    std::vector<int32_t> admit(std::vector<prompt> prompts, std::optional<int64_t> youngest_reply, int64_t slice) {
        std::stable_sort(prompts.begin(), prompts.end(),
                         [](const prompt &a, const prompt &b) { return a.left < b.left; });
        std::vector<int32_t> admitted, passed_over;
        int64_t work = 0;
        for (const prompt &next : prompts) {
            const bool yields =
                youngest_reply &&
                next.read + next.left > std::max(least_reply_work, *youngest_reply * generated_token_work);
            const bool goes = !yields && (admitted.empty() || work + next.left <= slice);
            (goes ? admitted : passed_over).push_back(next.slot);
            work += goes ? std::min(next.left, slice) : 0;
        }
        keep_waiting(passed_over);
        owed = waiting.empty() ? 0 : owed + work + (youngest_reply ? round_work : 0);
        if (owed >= patience * slice) {
            admitted.push_back(waiting.front());
            waiting.erase(waiting.begin());
            owed = 0;
        }
        return admitted;
    }

  private:
    std::vector<int32_t> waiting; // the longest first
    int64_t owed = 0;

    void keep_waiting(const std::vector<int32_t> &slots) {
        const auto lacks = [](const std::vector<int32_t> &list, int32_t slot) {
            return std::find(list.begin(), list.end(), slot) == list.end();
        };
        waiting.erase(std::remove_if(waiting.begin(), waiting.end(), [&](int32_t slot) { return lacks(slots, slot); }),
                      waiting.end());
        for (const int32_t slot : slots) {
            if (lacks(waiting, slot)) {
                waiting.push_back(slot);
            }
        }
    }
};

} // namespace ambient
