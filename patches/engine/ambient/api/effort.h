// How hard the model is told to think, and for how many tokens it may. Each of the two implies the other, so that a
// model which is told to think long is not cut short.
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace ambient::api {

// The template argument.
inline constexpr const char *effort_argument = "reasoning_effort";

inline constexpr std::array<std::string_view, 6> effort_scale = {"minimal", "low", "medium", "high", "xhigh", "max"};

// The whole scale, with the higher of two that are equally near first. Empty for a word that is not on it.
inline std::vector<std::string_view> efforts_nearest_to(std::string_view wanted) {
    const auto rank = [](std::string_view effort) {
        return std::find(effort_scale.begin(), effort_scale.end(), effort) - effort_scale.begin();
    };
    if (size_t(rank(wanted)) == effort_scale.size()) {
        return {};
    }
    std::vector<std::string_view> efforts(effort_scale.rbegin(), effort_scale.rend());
    std::stable_sort(efforts.begin(), efforts.end(), [&](std::string_view one, std::string_view other) {
        return std::abs(rank(one) - rank(wanted)) < std::abs(rank(other) - rank(wanted));
    });
    return efforts;
}

// A low effort keeps the server's budget, if it has one. Negative numbers are no limit. Whatever this gives, the answer
// is later left its room.
inline int budget_of(std::string_view effort, int output, int servers_budget) {
    const bool is_low = effort == "minimal" || effort == "low";
    if (is_low && servers_budget >= 0) {
        return servers_budget;
    }
    if (output < 0 || (!is_low && effort != "medium")) {
        return INT_MAX;
    }
    return std::max(servers_budget, is_low ? output / 4 : output / 2);
}

// Empty where there is no limit, which leaves the template its default.
inline std::string_view effort_of(int budget) {
    constexpr int longest_low = 1024, longest_medium = 8192;
    return budget < 0 ? "" : budget <= longest_low ? "low" : budget <= longest_medium ? "medium" : "high";
}

} // namespace ambient::api
