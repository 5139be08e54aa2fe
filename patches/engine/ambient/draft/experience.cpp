#include "ambient/draft/experience.h"

#include <string_view>

namespace ambient {
namespace {

template <typename Value> size_t hash_of(const Value *first, size_t count) {
    return std::hash<std::string_view>()({reinterpret_cast<const char *>(first), count * sizeof(Value)});
}

} // namespace

void experience::add_reply(const token_id *first, const token_id *end) {
    first = end - std::min<size_t>(end - first, most_tokens / 2 - 1);
    if (earlier.size() + (end - first) >= most_tokens) {
        const token_list newer(earlier.tokens().end() - most_tokens / 2, earlier.tokens().end());
        earlier.assign(newer.data(), newer.size());
    }
    std::for_each(first, end, [&](token_id token) { earlier.push(token); });
    earlier.push(no_token);
}

experience::habit experience::habit_at(const departure &place) const {
    const uint32_t key = uint32_t(hash_of(&place, 1));
    const habit &found = habits[key % habits.size()];
    return found.key == key ? found : habit{key};
}

// A token keeps its place while it has a majority of the recent cases.
void experience::note_habit(const departure &place, token_id token) {
    constexpr int16_t most_cases = 16;
    habit next = habit_at(place);
    if (next.cases == 0 && place.since == 0 && token == place.unquoted[0]) {
        return;
    }
    next.cases++;
    next.votes += next.token == token;
    if (2 * next.votes < next.cases) {
        next = {next.key, token, 1, int16_t(std::min<int>(next.cases, 2))};
    } else if (next.cases > most_cases) {
        next.cases /= 2;
        next.votes /= 2;
    }
    habits[next.key % habits.size()] = next;
}

void experience::forget_text() {
    earlier = {};
    habits = {};
}

std::shared_ptr<experience> experiences::with(const token_id *instructions, size_t count) {
    const size_t hash = hash_of(instructions, count);
    const auto found = std::find_if(kept.begin(), kept.end(), [&](const auto &each) { return each.first == hash; });
    if (found != kept.end()) {
        kept.splice(kept.begin(), kept, found);
    } else {
        kept.emplace_front(hash, unshared());
        kept.resize(std::min(kept.size(), most_kept));
    }
    return kept.front().second;
}

// The chances under other instructions are a better start than none, and they hold no text.
std::shared_ptr<experience> experiences::unshared() const {
    return std::make_shared<experience>(kept.empty() ? draft_chances() : kept.front().second->chances.as_belief());
}

size_t experiences::tokens() const {
    size_t count = 0;
    for (const auto &[hash, each] : kept) {
        count += each->replies().size();
    }
    return count;
}

void experiences::forget() {
    for (const auto &[hash, each] : kept) {
        each->forget_text();
    }
    kept.clear();
}

} // namespace ambient
