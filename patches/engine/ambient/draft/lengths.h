// How many drafts each sequence gets in a round: as many as raise the total rate, given how its last ones fared.
//
// No clock is read, so the same requests get the same drafts. A round of a new shape needs a new graph, so a plan is
// kept until another is clearly better.
#pragma once

#include "ambient/ops/layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace ambient {

struct round_limits {
    int32_t shortest;    // if there are any
    int32_t longest;     // drafts of one sequence
    int32_t tokens;      // of the whole round, drafted or not
    int32_t others;      // sequences that decode a token and ask for no drafts
    bool is_bundled;     // otherwise the lengths must be equal
    bool chains_at_once; // otherwise the drafter runs once for each sequence
};

class draft_lengths {
  public:
    using plan = std::vector<int32_t>;

    static constexpr int32_t most_drafting = narrow_columns;

    // How a sequence's drafts have fared.
    struct record {
        double hits = usual_chance * first_trials, trials = first_trials;
        double creep = first_creep;
        int32_t length = -1; // in the last round

        double chance() const { return hits / trials; }
    };

    explicit draft_lengths(size_t sequences) : records(sequences) {}

    record &record_of(int32_t sequence) { return records[sequence]; }

    void begin(int32_t sequence) { records[sequence] = {}; }

    // A draft is only put to the test if those before it were accepted.
    void note(int32_t sequence, int32_t drafted, int32_t accepted) {
        record &own = records[sequence];
        own.hits = own.hits * memory + std::min(accepted, drafted);
        own.trials = own.trials * memory + std::min(accepted + 1, drafted);
    }

    // The longest drafts of equal length that fit.
    static plan longest(size_t count, const round_limits &limits) {
        plan lengths(count, limits.longest);
        while (lengths[0] > 0 && !fits(lengths, limits)) {
            lengths.assign(count, lengths[0] - 1);
        }
        return lengths;
    }

    plan choose(const std::vector<int32_t> &sequences, const round_limits &limits) {
        const auto rate = [&](const plan &lengths) { return rate_of(lengths, sequences, limits); };
        const plan none(sequences.size(), 0);
        plan best = none, current;
        for (int32_t length = 1; length <= limits.longest; length++) {
            if (const plan equal(sequences.size(), length); rate(equal) > rate(best)) {
                best = equal;
            }
        }
        if (const plan uneven = best_uneven(sequences, limits); rate(uneven) > clearly * rate(best)) {
            best = uneven;
        }
        for (const int32_t sequence : sequences) {
            current.push_back(records[sequence].length);
        }
        if (rate(current) >= rate(none) && rate(best) <= clearly * rate(current)) {
            best = current;
        }
        for (size_t i = 0; i < sequences.size(); i++) {
            record &own = records[sequences[i]];
            // Without drafts there is no news, so the estimate creeps up until they are tried again, each time later.
            if (best[i] == 0 && own.length > 0) {
                own.creep = std::max(own.creep / 2, slowest_creep);
            }
            if ((own.length = best[i]) == 0) {
                own.hits += own.creep * usual_chance, own.trials += own.creep;
            }
        }
        return best;
    }

    // In plain steps of one sequence. Fitted on an H100, where further tokens cost a larger share than on an RTX card.
    static double cost_of(const plan &lengths, const round_limits &limits) {
        constexpr double of_sequence = 0.035, of_token = 0.038, of_draft_step = 0.065;
        const int32_t drafts = std::accumulate(lengths.begin(), lengths.end(), 0);
        const int32_t steps = limits.chains_at_once ? *std::max_element(lengths.begin(), lengths.end()) : drafts;
        return 1 + (of_sequence + of_token) * double(lengths.size() + limits.others - 1) + of_token * drafts +
               of_draft_step * steps;
    }

  private:
    static constexpr double usual_chance = 0.7, first_trials = 6, first_creep = 0.02, slowest_creep = 0.002,
                            memory = 0.96, clearly = 1.03;

    std::vector<record> records;

    static bool fits(const plan &lengths, const round_limits &limits) {
        const auto [shortest, longest] = std::minmax_element(lengths.begin(), lengths.end());
        const int32_t count = int32_t(lengths.size());
        const auto is_too_short = [&](int32_t length) { return length != 0 && length < std::max(limits.shortest, 1); };
        return std::none_of(lengths.begin(), lengths.end(), is_too_short) && *longest <= limits.longest &&
               (limits.is_bundled || *shortest == *longest) &&
               count - std::count(lengths.begin(), lengths.end(), 0) <= most_drafting &&
               (*longest == 0 ||
                std::accumulate(lengths.begin(), lengths.end(), count + limits.others) <= limits.tokens);
    }

    // Tokens for each plain step's time; zero if the plan is impossible.
    double rate_of(const plan &lengths, const std::vector<int32_t> &sequences, const round_limits &limits) const {
        if (!fits(lengths, limits)) {
            return 0;
        }
        double tokens = limits.others;
        for (size_t i = 0; i < sequences.size(); i++) {
            double reached = 1;
            for (int32_t draft = 0; draft <= lengths[i]; draft++, reached *= records[sequences[i]].chance()) {
                tokens += reached;
            }
        }
        return tokens / cost_of(lengths, limits);
    }

    // Adds drafts in the order of their chances.
    plan best_uneven(const std::vector<int32_t> &sequences, const round_limits &limits) const {
        plan lengths(sequences.size(), 0), best = lengths;
        std::vector<double> chances;
        for (const int32_t sequence : sequences) {
            chances.push_back(records[sequence].chance());
        }
        double best_rate = rate_of(best, sequences, limits);
        for (size_t added = 0; added < sequences.size() * limits.longest; added++) {
            const size_t next = std::max_element(chances.begin(), chances.end()) - chances.begin();
            chances[next] = ++lengths[next] < limits.longest ? chances[next] * records[sequences[next]].chance() : -1;
            const double rate = rate_of(lengths, sequences, limits);
            if (rate == 0) {
                break;
            }
            if (rate > best_rate) {
                best = lengths, best_rate = rate;
            }
        }
        return best;
    }
};

} // namespace ambient
