#include "ambient/api/thought.h"

#include "ambient/core/switches.h"

#include <algorithm>

namespace ambient::api {
namespace {

bool may_think(const common_params_sampling &sampling) {
    return enabled(feature::api) && !sampling.reasoning_budget_start.empty() && !sampling.reasoning_budget_end.empty();
}

std::string spelling(const llama_vocab *vocabulary, const llama_tokens &tag) {
    return string_strip(common_detokenize(vocabulary, tag, true));
}

// Just after the tag that closes a thought, or npos. Any other tag that ends one, such as a call's, is the answer's.
size_t end_of_thought(const std::string &text, size_t from, const common_params_sampling &sampling,
                      const llama_vocab *vocabulary) {
    size_t first = text.npos, end = text.npos;
    for (const llama_tokens &tokens : sampling.reasoning_budget_end) {
        const std::string tag = spelling(vocabulary, tokens);
        if (const size_t at = text.find(tag, from); at < first) {
            first = at;
            end = &tokens == &sampling.reasoning_budget_end.front() ? at + tag.size() : at;
        }
    }
    return end;
}

enum class thinking { not_begun, begun, over };

// How far the prompt has taken the thought.
thinking in_prompt(const common_params_sampling &sampling, const llama_vocab *vocabulary) {
    const std::string &written = sampling.generation_prompt;
    const size_t start = written.find(spelling(vocabulary, sampling.reasoning_budget_start));
    if (start == written.npos) {
        return thinking::not_begun;
    }
    return end_of_thought(written, start, sampling, vocabulary) == written.npos ? thinking::begun : thinking::over;
}

} // namespace

void bound_thought(common_params_sampling &sampling, const llama_vocab *vocabulary, int room) {
    if (!may_think(sampling) || in_prompt(sampling, vocabulary) == thinking::over) {
        return;
    }
    constexpr int shortest_answer = 4;
    const int closing = int(sampling.reasoning_budget_forced.size());
    const int most = std::max(0, room - std::max(room / 4, shortest_answer) - closing);
    int &budget = sampling.reasoning_budget_tokens;
    budget = budget < 0 ? most : std::min(budget, most);
    // Upstream counts the prompt's part of the thought too, and a budget that runs out there never closes it.
    const llama_tokens written = common_tokenize(vocabulary, sampling.generation_prompt, false, true);
    const llama_tokens &tag = sampling.reasoning_budget_start;
    if (const auto start = std::search(written.begin(), written.end(), tag.begin(), tag.end());
        start != written.end()) {
        budget += int(written.end() - start - tag.size());
    }
}

size_t start_of_answer(const std::string &generated, const common_params_sampling &sampling,
                       const llama_vocab *vocabulary) {
    const thinking stage = may_think(sampling) ? in_prompt(sampling, vocabulary) : thinking::over;
    if (stage == thinking::over) {
        return 0;
    }
    constexpr const char *space = " \t\r\n";
    if (stage == thinking::not_begun) {
        const std::string tag = spelling(vocabulary, sampling.reasoning_budget_start);
        const size_t first = generated.find_first_not_of(space);
        if (first == generated.npos || generated.compare(first, tag.size(), tag) != 0) {
            return 0;
        }
    }
    return generated.find_first_not_of(space, end_of_thought(generated, 0, sampling, vocabulary));
}

} // namespace ambient::api
