// Finds the tokens that a grammar might allow by their first two bytes, so that it need not match each of 248,320.
#include "ambient/text/grammar.h"

#include "llama-grammar.h"
#include "llama-vocab.h"

#include <algorithm>
#include <bitset>
#include <mutex>
#include <numeric>
#include <utility>

namespace ambient {
namespace {

using byte_set = std::bitset<256>;
constexpr uint32_t first_non_ascii = 128;

// A superset of the bytes with which the grammar's next character can start.
byte_set possible_bytes(const llama_grammar_stacks &stacks) {
    const byte_set all = byte_set().set();
    byte_set possible;
    for (const llama_grammar_stack &stack : stacks) {
        if (stack.empty()) {
            continue;
        }
        const llama_grammar_element *element = stack.back();
        if (element->type != LLAMA_GRETYPE_CHAR) {
            return all;
        }
        do {
            const uint32_t low = element->value;
            element += element[1].type == LLAMA_GRETYPE_CHAR_RNG_UPPER;
            for (uint32_t letter = low; letter <= element->value && letter < first_non_ascii; letter++) {
                possible.set(letter);
            }
            if (element->value >= first_non_ascii) {
                possible |= all << first_non_ascii;
            }
        } while ((++element)->type == LLAMA_GRETYPE_CHAR_ALT);
    }
    // Upstream's decoder takes overlong forms of ASCII, which start with these.
    return possible.set(0xc0).set(0xc1).set(0xe0).set(0xf0);
}

// Zero stands for the end of the token.
byte_set possible_bytes_after(llama_grammar &grammar, uint32_t first) {
    if (first >= first_non_ascii) {
        return byte_set().set();
    }
    const llama_grammar_stacks before = grammar.stacks;
    llama_grammar_accept(&grammar, first);
    return possible_bytes(std::exchange(grammar.stacks, before)).set(0);
}

struct vocabulary_index {
    const llama_vocab *vocabulary = nullptr;
    std::vector<llama_token> endings; // allowed by a finished grammar, whatever their text
    std::vector<std::vector<llama_token>> by_start;

    vocabulary_index() = default;

    explicit vocabulary_index(const llama_vocab *vocabulary) : vocabulary(vocabulary), by_start(1 << 16) {
        for (llama_token token = 0; token < llama_token(vocabulary->n_tokens()); token++) {
            const std::string &piece = vocabulary->token_to_piece(token);
            if (vocabulary->is_eog(token)) {
                endings.push_back(token);
            } else if (!piece.empty()) {
                by_start[uint8_t(piece[0]) << 8 | uint8_t(piece[1])].push_back(token);
            }
        }
    }
};

std::mutex index_mutex;
vocabulary_index known;

void index_if_new(const llama_vocab *vocabulary) {
    if (known.vocabulary != vocabulary) {
        known = vocabulary_index(vocabulary);
    }
}

} // namespace

void index_vocabulary(const llama_vocab *vocabulary) {
    const std::lock_guard<std::mutex> lock(index_mutex);
    index_if_new(vocabulary);
}

void forget_vocabulary_index() {
    const std::lock_guard<std::mutex> lock(index_mutex);
    known = {};
}

std::vector<llama_token> grammar_candidates(const llama_sampler *sampler, size_t leading) {
    llama_grammar *grammar = grammar_of(sampler);
    if (!grammar || grammar->awaiting_trigger || grammar->partial_utf8.n_remain != 0) {
        return {};
    }
    const byte_set firsts = possible_bytes(grammar->stacks);
    if (firsts.all()) {
        return {};
    }
    const std::lock_guard<std::mutex> lock(index_mutex);
    index_if_new(grammar->vocab);
    std::vector<llama_token> tokens(std::min<size_t>(leading, grammar->vocab->n_tokens()));
    std::iota(tokens.begin(), tokens.end(), 0);
    tokens.insert(tokens.end(), known.endings.begin(), known.endings.end());
    for (uint32_t first = 0; first < firsts.size(); first++) {
        const byte_set seconds = firsts[first] ? possible_bytes_after(*grammar, first) : byte_set();
        for (uint32_t second = 0; firsts[first] && second < seconds.size(); second++) {
            if (seconds[second]) {
                const std::vector<llama_token> &fitting = known.by_start[first << 8 | second];
                tokens.insert(tokens.end(), fitting.begin(), fitting.end());
            }
        }
    }
    std::sort(tokens.begin(), tokens.end());
    tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
    return tokens;
}

} // namespace ambient
