#include "ambient/draft/costs.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace ambient {

void cost_curve::note(int32_t size, double ms, int64_t now) {
    // The first round of a shape builds its graph, and the second captures it.
    constexpr int32_t needed_tries = 4;
    constexpr int64_t lifetime = 8192;
    point &each = points[size];
    if (now <= each.until) {
        // A round that something else has held up counts for little.
        each.ms += (std::min(ms, 1.2 * each.ms) - each.ms) / 8;
    } else {
        each.fastest = each.tries == 0 ? ms : std::min(each.fastest, ms);
        if (++each.tries < needed_tries) {
            return;
        }
        each = {each.fastest};
    }
    each.until = now + lifetime;
}

std::vector<double> cost_curve::hopes(const std::vector<int32_t> &sizes, int64_t now) const {
    std::vector<double> all;
    double of_previous = 0; // infinite unless that size is known
    for (const int32_t size : sizes) {
        const auto found = points.find(size);
        const point each = found == points.end() ? point() : found->second;
        const double old = each.ms > 0 ? each.ms : INFINITY;
        all.push_back(now <= each.until ? each.ms : std::min(old, of_previous));
        of_previous = now <= each.until ? each.ms : INFINITY;
    }
    return all;
}

std::map<int32_t, double> cost_curve::measured() const {
    std::map<int32_t, double> all;
    for (const auto &[size, each] : points) {
        if (each.ms > 0) {
            all[size] = each.ms;
        }
    }
    return all;
}

void cost_curve::expire() {
    for (auto &[size, each] : points) {
        each = {each.ms};
    }
}

round_kind round_kind::of(int32_t sequences, int64_t tokens) {
    int64_t context = 16384;
    while (context < tokens) {
        context *= 2;
    }
    return {sequences, context};
}

cost_table cost_table::parse(const std::string &text) {
    cost_table table;
    std::istringstream items(text);
    bool is_sound = true;
    for (std::string item; is_sound && std::getline(items, item, ',');) {
        std::istringstream words(item.replace(std::min(item.find('='), item.size()), 1, " "));
        std::string name, rest;
        double ms = 0;
        is_sound = words >> name >> ms && !(words >> rest) && ms > 0;
        if (name == "step") {
            table.step = ms;
        } else {
            is_sound = is_sound && name.size() <= 4 && name.find_first_not_of("0123456789") == std::string::npos;
            table.passes[is_sound ? std::stoi(name) : 0] = ms;
        }
    }
    if (!is_sound || table.passes.size() < 2 || table.passes.begin()->first != 1 || table.step == 0) {
        throw std::invalid_argument("give the milliseconds of 1 column, of wider passes and of a draft step, as in "
                                    "1=4.0,16=5.8,step=0.3");
    }
    return table;
}

double cost_table::pass(int32_t columns) const {
    const auto after =
        std::prev(passes.end())->first <= columns ? std::prev(passes.end()) : passes.upper_bound(columns);
    const auto &[first, first_ms] = *std::prev(after);
    const double on_line = first_ms + (after->second - first_ms) * (columns - first) / (after->first - first);
    return std::max(on_line, std::min(first_ms, after->second));
}

// A new length of context starts from the figures of a neighbour.
round_costs::curves &round_costs::curves_of(round_kind kind) {
    const auto [found, is_new] = kinds.try_emplace(kind);
    for (const auto near : {found == kinds.begin() ? kinds.end() : std::prev(found), std::next(found)}) {
        if (is_new && near != kinds.end() && near->first.sequences == kind.sequences) {
            found->second = near->second;
            found->second.passes.expire();
            found->second.chains.expire();
        }
    }
    return found->second;
}

std::vector<double> round_costs::of_passes(round_kind kind, const std::vector<int32_t> &columns) {
    if (!given) {
        return curves_of(kind).passes.hopes(columns, rounds);
    }
    std::vector<double> all;
    for (const int32_t each : columns) {
        all.push_back(given->pass(each));
    }
    return all;
}

std::vector<double> round_costs::of_chains(round_kind kind, const std::vector<int32_t> &steps) {
    if (!given) {
        return curves_of(kind).chains.hopes(steps, rounds);
    }
    std::vector<double> all;
    for (const int32_t each : steps) {
        all.push_back(given->step * each);
    }
    return all;
}

bool round_costs::wants_chain_timed(round_kind kind, int32_t steps) {
    return !given && (rounds % 16 == 0 || !curves_of(kind).chains.knows(steps, rounds));
}

void round_costs::note(round_kind kind, int32_t columns, int32_t steps, double round_ms,
                       std::optional<double> chain_ms) {
    curves &known = curves_of(kind);
    rounds++;
    if (steps > 0 && chain_ms) {
        known.chains.note(steps, *chain_ms, rounds);
    }
    const double pass_ms = round_ms - (steps == 0 ? 0 : chain_ms.value_or(known.chains.hopes({steps}, rounds)[0]));
    if (pass_ms > 0) {
        known.passes.note(columns, pass_ms, rounds);
    }
}

} // namespace ambient
