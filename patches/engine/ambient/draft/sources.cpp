#include "ambient/draft/sources.h"

namespace ambient {
namespace {

// The tokens that followed a source's longest matches, the newest first.
class ballot {
  public:
    void add(token_id token, size_t place, int32_t length) {
        const int ahead = longest ? evidence::length_class(length) - evidence::length_class(longest) : 1;
        count = ahead > 0 ? 0 : count;
        if (ahead >= 0 && count < most) {
            tokens[count] = token;
            places[count++] = place;
            longest = std::max(longest, length);
        }
    }

    bool is_empty() const { return count == 0; }

    template <typename Proposal> Proposal winner(draft_source source) const {
        Proposal best = {no_token, {source, longest, 0, count}};
        for (int32_t i = 0; i + best.given.votes < count; i++) {
            const int32_t votes = int32_t(std::count(tokens + i, tokens + count, tokens[i]));
            if (votes > best.given.votes) {
                best = {tokens[i], {source, longest, votes, count}, places[i]};
            }
        }
        return best;
    }

  private:
    static constexpr int32_t most = 16;

    token_id tokens[most];
    size_t places[most];
    int32_t count = 0, longest = 0;
};

} // namespace

void text_sources::begin(const token_id *text, size_t count, prompt_parts given, std::shared_ptr<experience> earlier) {
    parts.all = std::min(given.all, count);
    parts.before_last_message = std::min(given.before_last_message, parts.all);
    parts.instructions = std::min(given.instructions, parts.all);
    first_unsaved = std::max(parts.all + 1, count) - 1;
    known = std::move(earlier);
    context.assign(text, count);
    const token_list unnumbered = forms.without_line_numbers(conversation());
    rewritten.assign(unnumbered.data(), unnumbered.size());
    has_escaped = false;
    current = {{text + count - std::min<size_t>(count, token_index::longest_match), text + count}};
}

// Its end, which bounds the time that rewriting takes.
token_list text_sources::conversation() const {
    constexpr size_t most_tokens = 32768;
    const auto end = text().begin() + parts.all;
    return {end - std::min(parts.all - parts.instructions, most_tokens), end};
}

copy_guess text_sources::follow(token_id token) {
    const std::vector<proposal> proposals = proposals_for(current);
    const copy_guess guessed = likeliest(proposals);
    for (const proposal &each : proposals) {
        known->chances.note_copy(each.given, float(each.token == token) - each.chance);
    }
    if (const auto place = departure_at(current)) {
        known->note_habit(*place, token);
    }
    extend(current, token, guessed);
    if (current.tokens.size() > token_index::longest_match) {
        current.tokens.erase(current.tokens.begin());
    }
    context.push(token);
    // Few replies escape anything, so the others are spared this.
    if (!has_escaped && forms.has_backslash(token)) {
        has_escaped = true;
        for (const token_id each : forms.escaped(rewritten.size() > 0 ? rewritten.tokens() : conversation())) {
            rewritten.push(each);
        }
    }
    return guessed;
}

// With the prompt's last tokens, by which the next reply finds its start.
void text_sources::finish() {
    constexpr size_t lead = 8;
    const token_id *first = text().data();
    known->add_reply(first + first_unsaved - std::min(first_unsaved, lead), first + text().size());
    known = nullptr;
}

void text_sources::extend(reply_end &end, token_id token, const copy_guess &guessed) const {
    const bool goes_on =
        end.quote_end > 0 && end.quote_end < parts.all && end.since_quote == 0 && text()[end.quote_end] == token;
    if (goes_on || (guessed.quoted > 0 && text()[guessed.quoted] == token)) {
        end.quote_end = (goes_on ? end.quote_end : guessed.quoted) + 1;
        end.since_quote = 0;
    } else {
        end.since_quote++;
    }
    end.tokens.push_back(token);
}

std::optional<departure> text_sources::departure_at(const reply_end &end) const {
    constexpr int32_t furthest = 16;
    if (end.quote_end == 0 || end.quote_end + 2 > parts.all || end.since_quote > furthest) {
        return std::nullopt;
    }
    return departure{{text()[end.quote_end], text()[end.quote_end + 1]}, end.since_quote};
}

// A word that opens a string has lost the space that it had in the last message. Of several places, a label is the one
// before the last quote, and the start of a new quote the one after it.
size_t text_sources::respelled_place(const reply_end &end) const {
    const token_id spaced = end.tokens.empty() ? no_token : forms.with_space(end.tokens.back());
    size_t found = 0;
    context.find(spaced == no_token ? token_list() : token_list{spaced}, [&](size_t place, int32_t) {
        const bool has_one_before = found > 0 && found < end.quote_end;
        found = place > parts.before_last_message && place < parts.all && !has_one_before ? place : found;
    });
    return found;
}

std::vector<text_sources::proposal> text_sources::proposals_for(const reply_end &end) const {
    ballot ballots[draft_sources];
    const auto ask = [&](const token_index &index, auto source_at) {
        index.find(end.tokens, [&](size_t place, int32_t length) {
            ballots[size_t(source_at(place))].add(index.tokens()[place], place, length);
        });
    };
    ask(context, [&](size_t place) {
        return place >= parts.all                   ? draft_source::reply
               : place >= parts.before_last_message ? draft_source::last_message
                                                    : draft_source::prompt;
    });
    ask(rewritten, [](size_t) { return draft_source::rewritten; });
    ask(known->replies(), [](size_t) { return draft_source::earlier_replies; });
    std::vector<proposal> proposals;
    for (size_t source = 0; source < draft_sources; source++) {
        if (!ballots[source].is_empty()) {
            proposals.push_back(ballots[source].winner<proposal>(draft_source(source)));
        }
    }
    if (const size_t place = respelled_place(end)) {
        proposals.push_back({text()[place], {draft_source::respelled, place < end.quote_end ? 2 : 1, 1, 1}});
    }
    if (const auto place = departure_at(end)) {
        if (const experience::habit usual = known->habit_at(*place); usual.votes > 0) {
            proposals.push_back(
                {usual.token, {draft_source::habit, place->since == 0 ? 8 : 1, usual.votes, usual.cases}});
        }
    }
    weigh(proposals);
    return proposals;
}

// Sources that agree add their weights, and the tokens share the chance with one that none has proposed.
void text_sources::weigh(std::vector<proposal> &proposals) const {
    constexpr float unproposed = 1.5f, heaviest = 20;
    std::array<float, draft_sources> weights = {};
    for (size_t i = 0; i < proposals.size(); i++) {
        weights[i] = known->chances.weight_of(proposals[i].given);
    }
    float all_odds = 1;
    for (proposal &each : proposals) {
        float weight = -unproposed, sharers = 0;
        for (size_t i = 0; i < proposals.size(); i++) {
            weight += proposals[i].token == each.token ? weights[i] : 0;
            sharers += proposals[i].token == each.token;
        }
        each.chance = std::exp(std::min(weight, heaviest));
        all_odds += each.chance / sharers;
    }
    for (proposal &each : proposals) {
        each.chance /= all_odds;
    }
}

copy_guess text_sources::likeliest(const std::vector<proposal> &proposals) {
    copy_guess best;
    for (const proposal &each : proposals) {
        if (each.chance > best.chance) {
            best = {each.token, each.chance, each.given.source, best.quoted};
        }
        best.quoted = each.given.source == draft_source::last_message ? each.place : best.quoted;
    }
    return best;
}

} // namespace ambient
