// Slots with different adapters cannot share a batch, and upstream serves the first that generates until its reply
// ends. Here they take turns. A change of adapters rebuilds the graph, so a turn lasts for a micro-batch's work.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ambient {

class adapter_turns {
  public:
    // Takes the busy slots in order, and returns those that must sit this step out.
    template <typename Alike> std::vector<int32_t> resting(const std::vector<int32_t> &busy, Alike can_share) {
        std::vector<int32_t> others;
        if (busy.empty()) {
            return others;
        }
        const size_t at = std::lower_bound(busy.begin(), busy.end(), leader) - busy.begin();
        const auto after = [&](size_t steps) { return busy[(at + steps) % busy.size()]; };
        if (after(0) != leader) {
            lead(after(0));
        }
        for (size_t steps = 1; is_over && steps < busy.size(); steps++) {
            if (!can_share(leader, after(steps))) {
                lead(after(steps));
            }
        }
        for (const int32_t slot : busy) {
            if (slot != leader && !can_share(leader, slot)) {
                others.push_back(slot);
            }
        }
        return others;
    }

    // Work is counted as the schedule counts it.
    void spend(int64_t work, int64_t slice) {
        spent += work;
        is_over = spent >= slice;
    }

  private:
    int32_t leader = -1;
    int64_t spent = 0;
    bool is_over = false;

    void lead(int32_t slot) {
        leader = slot;
        spent = 0;
        is_over = false;
    }
};

} // namespace ambient
