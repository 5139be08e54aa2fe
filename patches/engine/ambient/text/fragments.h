// The tokeniser's first step, which cuts a text into special tokens and the fragments between them. Templates, because
// a fragment's type is private to llama-vocab.cpp.
#pragma once

#include "ambient/text/marks.h"
#include "llama.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <vector>

namespace ambient {

// Owns the fragments that had marks.
class fragmenter {
  public:
    // Upstream's search takes quadratic time in the number of special tokens that it finds, so it gets a stretch at a
    // time.
    template <typename Vocabulary, typename Fragments>
    void cut(const Vocabulary &vocabulary, const std::string &text, bool parse_special, Fragments &all) {
        std::vector<span> spans;
        for (size_t start = 0, end; start < text.size(); start = end) {
            end = std::min(start + stretch_bytes, text.size());
            while (end < text.size() && !can_cut(vocabulary, text, end)) {
                end++;
            }
            Fragments found;
            found.emplace_front(text, start, end - start);
            vocabulary.tokenizer_st_partition(found, parse_special);
            for (const auto &each : found) {
                const bool goes_on = each.length > 0 && each.offset == start && start > 0 && spans.back().length > 0;
                if (goes_on) {
                    spans.back().length += each.length;
                } else {
                    spans.push_back({each.token, each.offset, each.length});
                }
            }
        }
        all.clear();
        for (auto each = spans.rbegin(); each != spans.rend(); ++each) {
            const std::string_view part = std::string_view(text).substr(each->offset, each->length);
            if (part.empty()) {
                all.emplace_front(each->token);
            } else if (part.find(text_mark) == part.npos) {
                all.emplace_front(text, each->offset, each->length);
            } else if (const std::string &plain = unmarked.emplace_back(without_marks(part)); !plain.empty()) {
                all.emplace_front(plain, 0, plain.size());
            }
        }
    }

  private:
    static constexpr size_t stretch_bytes = 2048;

    struct span {
        llama_token token;
        size_t offset, length; // a token has no length
    };

    std::deque<std::string> unmarked;

    // No special token may reach across a cut, or strip spaces beyond it.
    template <typename Vocabulary> static bool can_cut(const Vocabulary &vocabulary, std::string_view text, size_t at) {
        const bool is_at_space = std::isspace(uint8_t(text[at - 1])) || std::isspace(uint8_t(text[at]));
        const auto &special = vocabulary.cache_special_tokens;
        return std::none_of(special.begin(), special.end(), [&](llama_token token) {
            const auto &data = vocabulary.id_to_token[token];
            const size_t reach = std::max<size_t>(data.text.size(), 1) - 1, before = std::min(reach, at);
            return (is_at_space && (data.attr & (LLAMA_TOKEN_ATTR_LSTRIP | LLAMA_TOKEN_ATTR_RSTRIP))) ||
                   (reach > 0 && text.substr(at - before, before + reach).find(data.text) != text.npos);
        });
    }
};

} // namespace ambient
