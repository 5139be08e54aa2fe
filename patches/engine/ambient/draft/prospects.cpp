#include "ambient/draft/prospects.h"

#include <bitset>

namespace ambient {

void reply_prospects::begin(const token_id *text, size_t count, prompt_parts parts, std::shared_ptr<experience> known) {
    sources.begin(text, count, parts, std::move(known));
    hits = expected_hits = 0;
    copyable = 0x3f;
    sequel_position = -1;
    chained.clear();
    drafts.clear();
}

void reply_prospects::follow(const token_id *first, const token_id *end, draft_counts &counts) {
    counts.steps_made += chained.size();
    // A user may have fixed longer drafts than are counted.
    chained.resize(std::min<size_t>(chained.size(), longest_draft));
    drafts.resize(std::min<size_t>(drafts.size(), longest_draft));
    draft_chances &chances = sources.chances();
    bool is_chain_right = true, is_foreseen = true;
    for (size_t i = 0; first + i != end; i++) {
        const token_id token = first[i];
        const copy_guess copy = sources.follow(token);
        if (is_chain_right && i < chained.size()) {
            const int setting = draft_chances::setting_of(copy.chance, familiarity);
            is_chain_right = chained[i] == token;
            counts.steps_tested++;
            counts.steps_right += is_chain_right;
            hits += is_chain_right;
            expected_hits += chances.of_steps(setting)[i];
            chances.note_step(setting, int32_t(i), is_chain_right);
        }
        // A sequel is judged whether or not it was drafted, so a narrow round teaches what a wide one would gain.
        if (sequel_position >= 0) {
            chances.note_sequel(sequel_familiarity, sequel_position, copy.token == token);
            sequel_position = copy.token == token && sequel_position + 1 < longest_draft ? sequel_position + 1 : -1;
        }
        is_foreseen = is_foreseen && i < foreseen.size() && foreseen[i].token == token;
        if (is_chain_right && i + 1 == chained.size() && !is_foreseen && sequel_position < 0) {
            sequel_position = 0;
            sequel_familiarity = familiarity;
        }
        copyable = uint8_t(copyable << 1 | (copy.token == token));
        if (i < drafts.size() && drafts[i].token == token) {
            counts.accepted[i]++;
            counts.by_source[size_t(drafts[i].source)]++;
        }
    }
    counts.passes += first != end;
    counts.tokens += end - first;
    for (size_t i = 0; i < drafts.size(); i++) {
        counts.drafted[i]++;
    }
    chained.clear();
    drafts.clear();
}

void reply_prospects::look_ahead(int32_t most_copies) {
    constexpr float memory = 0.99f, negligible = 0.02f;
    const size_t copied = std::bitset<8>(copyable).count();
    familiarity = copied < 5 ? 0 : copied < 7 ? 1 : 2;

    // Without steps there is no news, so the records fade until one is tried again.
    hits *= memory;
    expected_hits *= memory;
    draft_chances &chances = sources.chances();
    chances.fade();
    const float copy_chances[] = {0, 0.5f, 1}, luck = (hits + 2) / (expected_hits + 2);
    for (size_t i = 0; i < of_steps.size(); i++) {
        of_steps[i] = chances.of_steps(draft_chances::setting_of(copy_chances[i], familiarity));
        for (float &chance : of_steps[i]) {
            chance = luck < 1 ? chance * luck : 1 - (1 - chance) / luck;
        }
    }
    of_sequel = chances.of_sequel(familiarity, float(copied) / 8);

    foreseen.clear();
    foresees_end = false;
    reply_end tail = sources.end();
    for (float reached = 1; reached > negligible && !foresees_end && int32_t(foreseen.size()) < most_copies;) {
        const copy_guess next = sources.guess(tail);
        foreseen.push_back(next);
        sources.extend(tail, next.token, next);
        reached *= next.chance;
        foresees_end = sources.ends_turn(next.token);
    }
}

float reply_prospects::step_chance(int32_t position, float copy_chance) const {
    return of_steps[copy_chance < 0.5f ? 0 : copy_chance < 0.9f ? 1 : 2][position];
}

// The reply either keeps to the text that was foreseen, or the drafter has rightly left it. A token that a copy would
// have got anyway is worth less than one that would have ended a round.
draft_gains reply_prospects::gains_with(int32_t steps, bool may_copy) const {
    constexpr float copyable_worth = 0.25f, negligible = 0.002f;
    draft_gains gains = {};
    float keeps = 1, has_left = 0;
    for (int32_t i = 0; i <= longest_draft && keeps + has_left > negligible; i++) {
        const float of_copy = size_t(i) < foreseen.size() ? foreseen[i].chance : 0;
        const float of_stray_copy = may_copy ? of_sequel[std::clamp(i - steps, 0, longest_draft - 1)] : 0;
        gains[i] = keeps * (copyable_worth + 1 - of_copy) + has_left * (copyable_worth + 1 - of_stray_copy);
        if (i < std::min(steps, longest_draft)) {
            has_left = has_left * step_chance(i, 0) + keeps * std::max(step_chance(i, of_copy) - of_copy, 0.0f);
        } else {
            has_left *= of_stray_copy;
        }
        keeps *= foresees_end && size_t(i) + 1 == foreseen.size() ? 0 : of_copy;
    }
    return gains;
}

bool reply_prospects::doubts_drafter(int32_t steps) const {
    for (int32_t i = 0; i < steps && size_t(i) < foreseen.size(); i++) {
        if (foreseen[i].chance > step_chance(i, foreseen[i].chance)) {
            return true;
        }
    }
    return false;
}

token_list reply_prospects::compose(const token_list &of_drafter, int32_t length, bool may_copy) {
    chained = of_drafter;
    drafts.clear();
    reply_end tail = sources.end();
    bool chain_fits = true, is_foreseen = true;
    for (size_t i = 0; i < size_t(length); i++) {
        is_foreseen = is_foreseen && i < foreseen.size();
        const copy_guess copy = !may_copy ? copy_guess() : is_foreseen ? foreseen[i] : sources.guess(tail);
        chain_fits = chain_fits && i < chained.size();
        const bool copies = !chain_fits || (copy.token != no_token && copy.chance > step_chance(i, copy.chance));
        // The pass has its width already, so a column without a guess gets any token.
        drafts.push_back(copies ? draft{std::max(copy.token, 0), copy.source}
                                : draft{chained[i], draft_source::drafter});
        sources.extend(tail, drafts.back().token, copy);
        chain_fits = chain_fits && chained[i] == drafts.back().token;
        is_foreseen = is_foreseen && copy.token == drafts.back().token;
    }
    return {tail.tokens.end() - length, tail.tokens.end()};
}

} // namespace ambient
