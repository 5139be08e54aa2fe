// How often each kind of draft has been right in the replies to one set of instructions.
#pragma once

#include "ambient/ops/layout.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

namespace ambient {

constexpr int32_t longest_draft = narrow_columns - 1;
using by_position = std::array<float, longest_draft>;

enum class draft_source { drafter, last_message, prompt, reply, rewritten, earlier_replies, respelled, habit };
constexpr const char *draft_source_names[] = {"drafter",   "last_message",    "prompt",    "reply",
                                              "rewritten", "earlier_replies", "respelled", "habit"};
constexpr size_t draft_sources = std::size(draft_source_names);

struct tally {
    float hits = 0, trials = 0;

    void note(bool is_hit) {
        hits += is_hit;
        trials++;
    }

    void scale(float share) {
        // Subnormal numbers would be slow.
        share = trials > 1e-3f ? share : 0;
        hits *= share;
        trials *= share;
    }

    // The belief counts as so many trials.
    float chance(float belief, float strength) const { return (hits + strength * belief) / (trials + strength); }
};

// One of a logistic model, which takes smaller steps as it meets more surprises.
struct weight {
    float learnt = 0, squares = 0;

    void note(float surprise) {
        squares = std::min(squares + surprise * surprise, 100.0f);
        learnt += 1.6f * surprise / std::sqrt(squares + 0.25f);
    }

    void weaken() { squares = std::min(squares, 2.0f); }
};

// What speaks for a token that is copied from a text.
struct evidence {
    static constexpr int lengths = 8, agreements = 5;

    draft_source source;
    int32_t length;         // of the longest match
    int32_t votes, matches; // for the token, and in all, among the matches that are about as long

    static int length_class(int32_t length) {
        constexpr int32_t starts[lengths] = {1, 2, 3, 4, 6, 8, 16, 32};
        return int(std::upper_bound(starts, starts + lengths, length) - starts) - 1;
    }

    int agreement_class() const {
        if (votes == matches) {
            return votes == 1 ? 0 : votes < 4 ? 1 : 2;
        }
        return 3 * votes > 2 * matches ? 3 : 4;
    }
};

class draft_chances {
  public:
    // How many of a reply's last tokens could have been copied: few, some or most.
    static constexpr int familiarities = 3;

    // A drafter is judged apart where a copy is likely or nearly certain, and elsewhere by the familiarity.
    static int setting_of(float copy_chance, int familiarity) {
        return copy_chance < 0.5f ? familiarity : familiarities + (copy_chance >= 0.9f);
    }

    // The log-odds that this adds to its token. Until traffic says otherwise, a long or repeated match counts more.
    float weight_of(const evidence &given) const {
        const float support = float(given.length * given.votes * given.votes) / float(given.matches);
        return copies[index_of(given)].learnt + std::log(support) * 0.7f - 0.3f;
    }

    // `surprise` is 1 or 0 for a token that was right or wrong, less the chance that it was given.
    void note_copy(const evidence &given, float surprise) { copies[index_of(given)].note(surprise); }

    // Of a drafter's tokens by their position, if those before were right. An untried drafter is believed to be good,
    // so that it is tried.
    by_position of_steps(int setting) const { return along(steps[setting], 0.8f); }
    void note_step(int setting, int32_t position, bool is_hit) { steps[setting][position].note(is_hit); }

    // Likewise of the copies that follow the drafter's tokens, where those have left the text that was foreseen.
    by_position of_sequel(int familiarity, float belief) const { return along(sequels[familiarity], belief); }
    void note_sequel(int familiarity, int32_t position, bool is_hit) { sequels[familiarity][position].note(is_hit); }

    // For each round. The last few hundred count.
    void fade() {
        for_each_tally([](tally &each) { each.scale(0.998f); });
    }

    // The same chances, but a few trials overturn them.
    draft_chances as_belief() const {
        draft_chances weak = *this;
        std::for_each(weak.copies.begin(), weak.copies.end(), std::mem_fn(&weight::weaken));
        weak.for_each_tally([](tally &each) { each.scale(8 / std::max(each.trials, 8.0f)); });
        return weak;
    }

  private:
    using tallies = std::array<tally, longest_draft>;

    std::array<weight, draft_sources * evidence::lengths * evidence::agreements> copies;
    std::array<tallies, familiarities + 2> steps;
    std::array<tallies, familiarities> sequels;

    static size_t index_of(const evidence &given) {
        const size_t row = size_t(given.source) * evidence::lengths + evidence::length_class(given.length);
        return row * evidence::agreements + given.agreement_class();
    }

    template <typename Visit> void for_each_tally(Visit visit) {
        for (tallies &each : steps) {
            std::for_each(each.begin(), each.end(), visit);
        }
        for (tallies &each : sequels) {
            std::for_each(each.begin(), each.end(), visit);
        }
    }

    // An untried position is believed to be like the one before it.
    static by_position along(const tallies &counted, float belief) {
        by_position chances;
        for (size_t i = 0; i < chances.size(); i++) {
            chances[i] = i == 0 ? counted[i].chance(belief, 1.5f) : counted[i].chance(chances[i - 1], 8);
        }
        return chances;
    }
};

} // namespace ambient
