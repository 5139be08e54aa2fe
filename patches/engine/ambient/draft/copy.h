// Drafts copied from the context, for answers that restate their input.
#pragma once

#include "llama.h"

#include <algorithm>
#include <vector>

namespace ambient {

// Shorter keys match by chance, and a wide step that fails costs about a third of a round.
constexpr size_t copy_key_tokens = 8;

// Whether `extend_by_copying` could find anything, whatever `count` drafts turn out to be.
inline bool may_copy(size_t count, const std::vector<llama_token> &context, llama_token last, size_t most) {
    if (count >= most || context.size() <= copy_key_tokens) {
        return false;
    }
    if (count >= copy_key_tokens) {
        return true;
    }
    std::vector<llama_token> end(context.end() - (copy_key_tokens - count - 1), context.end());
    end.push_back(last);
    return std::search(context.begin(), context.end(), end.begin(), end.end()) != context.end();
}

// The text so far is `context`, `last` and `drafts`. If its end has occurred before, adds what followed the latest such
// place, up to `most` drafts in all. A copy ends before an end of turn, so that nothing is decoded past one.
inline void extend_by_copying(std::vector<llama_token> &drafts, const std::vector<llama_token> &context,
                              llama_token last, size_t most, const llama_vocab *vocabulary) {
    const auto ends_turn = [&](llama_token token) { return llama_vocab_is_eog(vocabulary, token); };
    if (drafts.size() >= most || context.size() <= copy_key_tokens ||
        std::any_of(drafts.begin(), drafts.end(), ends_turn)) {
        return;
    }
    std::vector<llama_token> end(context.end() - copy_key_tokens, context.end());
    end.push_back(last);
    end.insert(end.end(), drafts.begin(), drafts.end());
    const auto found = std::search(context.rbegin(), context.rend(), end.rbegin(), end.rbegin() + copy_key_tokens);
    if (found != context.rend()) {
        const auto first = found.base();
        const auto limit = first + std::min<size_t>(most - drafts.size(), context.end() - first);
        drafts.insert(drafts.end(), first, std::find_if(first, limit, ends_turn));
    }
}

} // namespace ambient
