// Rules tokens out by their first byte, before a grammar decodes and matches each of 248,320.
#pragma once

#include "ambient/switches.h"
#include "llama-grammar.h"

#include <bitset>

namespace ambient {

// A superset of the bytes with which the grammar's next token can start.
inline std::bitset<256> possible_first_bytes(const llama_grammar &grammar) {
    constexpr uint32_t first_non_ascii = 128;
    const auto all = std::bitset<256>().set();
    if (!enabled(feature::sampling) || grammar.partial_utf8.n_remain != 0) {
        return all;
    }
    std::bitset<256> possible;
    for (const llama_grammar_stack &stack : grammar.stacks) {
        if (stack.empty() || stack.back()->type != LLAMA_GRETYPE_CHAR) {
            return all;
        }
        const llama_grammar_element *element = stack.back();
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

} // namespace ambient
