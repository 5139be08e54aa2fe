#include "ambient/draft/planner.h"

#include <numeric>

namespace ambient {
namespace {

// Each size has a graph and a measured time of its own, so there are few.
constexpr int32_t width_ladder[] = {2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64};
constexpr int32_t step_ladder[] = {1, 2, 3, 4, 5, 7, 11};

using plan_lengths = std::vector<int32_t>;

round_kind kind_of(const std::vector<round_member> &members) {
    int64_t tokens = 0;
    for (const round_member &each : members) {
        tokens += int64_t(each.reply->sources.text().size());
    }
    return round_kind::of(int32_t(members.size()), tokens);
}

plan_lengths rooms_of(const std::vector<round_member> &members, const round_limits &limits) {
    plan_lengths rooms;
    for (const round_member &each : members) {
        rooms.push_back(rooms.size() < most_drafting ? std::clamp(each.most, 0, limits.longest) : 0);
    }
    return rooms;
}

int32_t sum_of(const plan_lengths &lengths) { return std::accumulate(lengths.begin(), lengths.end(), 0); }

plan_lengths cut_to(plan_lengths lengths, int32_t most) {
    for (int32_t &each : lengths) {
        each = std::min(each, most);
    }
    return lengths;
}

// The ways to fill a round, from none to the widest.
class fillings {
  public:
    fillings(const plan_lengths &rooms, const round_limits &limits) : rooms(rooms) {
        const int32_t count = int32_t(rooms.size());
        columns.push_back(count);
        if (limits.is_bundled && limits.shortest <= 1 && count > 1) {
            for (const int32_t width : width_ladder) {
                add(width, count + sum_of(rooms), limits);
            }
            return;
        }
        equal.push_back(0);
        for (const int32_t width : width_ladder) {
            const int32_t length = std::clamp(width - 1, std::min(limits.shortest, limits.longest), limits.longest);
            if (length <= *std::max_element(rooms.begin(), rooms.end()) &&
                add(count + sum_of(cut_to(rooms, length)), INT32_MAX, limits)) {
                equal.push_back(length);
            }
        }
    }

    std::vector<int32_t> columns;

    // Adds to the lengths of the filling before it. Columns go to the drafts that are likeliest to be right.
    void widen(plan_lengths &lengths, size_t index, const std::vector<draft_gains> &gains) const {
        if (!equal.empty()) {
            lengths = cut_to(rooms, equal[index]);
            return;
        }
        const auto gain = [&](size_t i) { return lengths[i] < rooms[i] ? gains[i][lengths[i] + 1] : -1; };
        for (int32_t used = int32_t(rooms.size()) + sum_of(lengths); used < columns[index]; used++) {
            size_t best = 0;
            for (size_t i = 1; i < rooms.size(); i++) {
                best = std::pair(gain(i), -lengths[i]) > std::pair(gain(best), -lengths[best]) ? i : best;
            }
            lengths[best]++;
        }
    }

  private:
    const plan_lengths rooms;
    plan_lengths equal; // for each filling; empty where the lengths may differ

    bool add(int32_t width, int32_t most, const round_limits &limits) {
        const bool fits = width > columns.back() && width <= std::min(most, limits.columns);
        if (fits) {
            columns.push_back(width);
        }
        return fits;
    }
};

} // namespace

int32_t round_plan::columns() const { return int32_t(lengths.size()) + sum_of(lengths); }

round_plan fixed_round(const std::vector<round_member> &members, const round_limits &limits, int32_t steps) {
    round_plan plan = {kind_of(members), 0, rooms_of(members, limits)};
    for (plan.lengths = cut_to(plan.lengths, steps); steps > 0 && plan.columns() > limits.columns;) {
        steps = steps > limits.shortest ? steps - 1 : 0;
        plan.lengths = cut_to(plan.lengths, steps);
    }
    plan.steps = *std::max_element(plan.lengths.begin(), plan.lengths.end());
    return plan;
}

round_plan plan_round(const std::vector<round_member> &members, round_limits limits, round_costs &costs) {
    limits.longest = std::min(limits.longest, longest_draft);
    const plan_lengths rooms = rooms_of(members, limits);
    for (size_t i = 0; i < members.size(); i++) {
        members[i].reply->look_ahead(limits.may_copy ? rooms[i] + 1 : 0);
    }
    round_plan best = {kind_of(members), 0, plan_lengths(members.size())};
    const fillings ways(rooms, limits);
    const std::vector<double> pass_ms = costs.of_passes(best.kind, ways.columns);

    // A block's time is part of every wider pass's.
    std::vector<int32_t> steps = {limits.longest};
    std::vector<double> chain_ms = {0};
    if (!limits.drafts_a_block) {
        steps.clear();
        for (const int32_t each : step_ladder) {
            steps.push_back(std::min(std::max(each, limits.shortest), limits.most_steps));
        }
        steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
        chain_ms = costs.of_chains(best.kind, steps);
        steps.insert(steps.begin(), 0);
        chain_ms.insert(chain_ms.begin(), 0);
    }

    double best_rate = 0;
    std::vector<draft_gains> gains(members.size());
    for (size_t option = 0; option < steps.size(); option++) {
        for (size_t i = 0; i < members.size(); i++) {
            gains[i] = members[i].reply->gains_with(steps[option], limits.may_copy);
        }
        plan_lengths lengths(members.size());
        for (size_t way = 0; way < ways.columns.size(); way++) {
            ways.widen(lengths, way, gains);
            double worth = 0;
            for (size_t i = 0; i < members.size(); i++) {
                worth = std::accumulate(gains[i].begin(), gains[i].begin() + lengths[i] + 1, worth);
            }
            const int32_t longest = *std::max_element(lengths.begin(), lengths.end());
            const bool fits =
                (longest >= steps[option] || limits.drafts_a_block) && (longest <= steps[option] || limits.may_copy);
            const double rate = worth / (pass_ms[way] + chain_ms[option]);
            if (fits && rate > best_rate) {
                best_rate = rate;
                best.steps = steps[option];
                best.lengths = lengths;
            }
        }
    }
    return best;
}

} // namespace ambient
