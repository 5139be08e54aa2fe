#include "ambient/text/marks.h"

#include "llama.h"

#include <algorithm>
#include <bitset>
#include <cstring>
#include <mutex>
#include <set>

namespace ambient {
namespace {

constexpr const char *spaces = " \t\n\r\f\v";

size_t first_character_bytes(std::string_view text) {
    return std::find_if(text.begin() + 1, text.end(), [](char byte) { return (byte & 0xc0) != 0x80; }) - text.begin();
}

bool starts_with(std::string_view text, std::string_view start) { return text.substr(0, start.size()) == start; }

class spellings {
  public:
    spellings() = default;

    explicit spellings(const std::set<std::string> &all) {
        for (const std::string &each : all) {
            if (shortest.empty() || !starts_with(each, *shortest.rbegin())) {
                shortest.insert(each);
                first_bytes.set(uint8_t(each[0]));
            }
        }
    }

    // Whether the text starts with one, or is the start of one that the next part of a message could finish.
    bool begin(std::string_view text) const {
        if (!first_bytes[uint8_t(text[0])]) {
            return false;
        }
        const auto after = shortest.upper_bound(text);
        return (after != shortest.end() && starts_with(*after, text)) ||
               (after != shortest.begin() && starts_with(text, *std::prev(after)));
    }

  private:
    std::set<std::string, std::less<>> shortest; // none starts with another
    std::bitset<256> first_bytes;
};

std::once_flag is_learnt;
spellings not_for_clients, not_for_model;

} // namespace

void learn_special_tokens(const llama_vocab *vocabulary) {
    std::call_once(is_learnt, [&] {
        // A mark in the text itself is marked too, and so survives.
        std::set<std::string> hidden = {std::string(text_mark)}, all = hidden;
        for (llama_token token = 0; token < llama_vocab_n_tokens(vocabulary); token++) {
            const int attributes = llama_vocab_get_attr(vocabulary, token);
            const bool is_hidden = attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN);
            const std::string_view text = llama_vocab_get_text(vocabulary, token);
            // Some vocabularies list runs of spaces among their special tokens.
            if ((is_hidden || (attributes & LLAMA_TOKEN_ATTR_USER_DEFINED)) &&
                text.find_first_not_of(spaces) != text.npos && first_character_bytes(text) < text.size()) {
                all.emplace(text);
                if (is_hidden) {
                    hidden.emplace(text);
                }
            }
        }
        not_for_clients = spellings(all);
        not_for_model = spellings(hidden);
    });
}

std::string with_marks(const std::string &text, author by) {
    const spellings &barred = by == author::client ? not_for_clients : not_for_model;
    // A template may trim the text.
    const std::string_view trimmed(text.data(), text.find_last_not_of(spaces) + 1);
    std::string marked;
    size_t done = 0;
    for (size_t at = 0; at < trimmed.size(); at++) {
        if (barred.begin(trimmed.substr(at))) {
            const size_t cut = at + first_character_bytes(trimmed.substr(at));
            marked.append(text, done, cut - done).append(text_mark);
            done = cut;
        }
    }
    return marked.append(text, done);
}

} // namespace ambient
