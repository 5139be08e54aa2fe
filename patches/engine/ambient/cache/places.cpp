#include "ambient/cache/places.h"

#include <algorithm>

namespace ambient {
namespace {

// The first user messages end the parts that rarely change: instructions, examples, notes.
constexpr int lasting_messages = 3;

// Clients that rewrite their history change it just before the last user message, ahead of some closing words.
constexpr int64_t history_margin = 16;

bool is_input(const message_start &message) {
    return message.role == message_start::user || message.role == message_start::tool;
}

// Leaves `most` of the places whose kinds lie from `least` to `last`. Those that save the fewest tokens go first.
void thin_out(place_map &places, int64_t done, int64_t most, place_kind least, place_kind last) {
    for (;;) {
        auto worst = places.end();
        int64_t count = 0, before = done, least_saved = INT64_MAX;
        for (auto each = places.begin(); each != places.end(); before = each++->first) {
            if (each->second >= least && each->second <= last) {
                count++;
                if (each->first - before < least_saved) {
                    worst = each;
                    least_saved = each->first - before;
                }
            }
        }
        if (count <= std::max<int64_t>(most, 0)) {
            return;
        }
        places.erase(worst);
    }
}

} // namespace

outline::outline(std::vector<message_start> all, int64_t tokens) : messages(std::move(all)), tokens(tokens) {
    const auto input = std::find_if(messages.rbegin(), messages.rend(), is_input);
    if (input != messages.rend()) {
        last_input = input->tokens;
        ends_on_user = input->role == message_start::user;
        before_input = ends_on_user && input + 1 != messages.rend() ? input[1].role : message_start::assistant;
    }
}

int64_t outline::telling_tokens() const {
    if (rewrites_history()) {
        return last_input - history_margin;
    }
    const bool ends_on_reply = !messages.empty() && messages.back().role == message_start::assistant;
    return std::min(tokens - end_margin, ends_on_reply ? messages.back().tokens : tokens);
}

place_map outline::places(int64_t done, int64_t shared, const limits &allowed) const {
    place_map found;
    const auto add = [&](int64_t at, place_kind kind) {
        if (at > done && at < tokens) {
            found.emplace(at, kind);
        }
    };
    int64_t users = 0, last_lasting = 0;
    bool has_spoken = false;
    for (const message_start &message : messages) {
        const bool is_user = message.role == message_start::user, is_last = message.tokens == last_input;
        const bool moves = is_last && rewrites_history();
        if ((is_user && users++ < lasting_messages) ||
            (is_input(message) && !moves && message.tokens > last_lasting + allowed.spacing)) {
            last_lasting = message.tokens;
            add(message.tokens, has_spoken ? place_kind::lasting : place_kind::instructions);
        } else if (is_input(message) && !is_last) {
            add(message.tokens, place_kind::boundary);
        }
        has_spoken = has_spoken || message.role != message_start::system;
    }
    thin_out(found, done, allowed.boundaries, place_kind::boundary, place_kind::boundary);
    if (!rewrites_history()) {
        add(last_input, place_kind::boundary);
    }
    if (before_input == message_start::user || before_input == message_start::system) {
        add(last_input - history_margin, place_kind::passing);
    }
    if (shared > done + 2 * history_margin) {
        add(shared, place_kind::boundary);
    }
    // A long message may come again with another question at its end.
    if (const int64_t late = tokens - end_margin - allowed.micro_batch; late > last_input) {
        add(late, place_kind::passing);
    }
    // A template that drops old thinking changes all that follows a user message once the next one comes.
    add(tokens - end_margin, rewrites_history() ? place_kind::fleeting
                             : ends_on_user     ? place_kind::boundary
                                                : place_kind::passing);
    thin_out(found, done, allowed.most, place_kind::instructions, place_kind::fleeting);
    return found;
}

} // namespace ambient
