// Keeps a client's text from being tokenised as control tokens.
//
// A template joins its own text and the client's into one string. So wherever the client's text spells a special token,
// a mark is put inside that spelling. The tokeniser removes the marks once it has found the special tokens.
#pragma once

#include <string>
#include <string_view>

struct llama_vocab;

namespace ambient {

// Two noncharacters, which Unicode sets aside for a program's own use.
inline constexpr std::string_view text_mark = "\uFDD0\uFDEF";

inline std::string without_marks(std::string_view text) {
    std::string plain;
    for (size_t at; (at = text.find(text_mark)) != text.npos; text.remove_prefix(at + text_mark.size())) {
        plain += text.substr(0, at);
    }
    return plain += text;
}

// A reply shows tokens such as <think> as text, so in the model's own words those stand for the tokens.
enum class author { client, model };

// Once, before any text is marked. A server has one model.
void learn_special_tokens(const llama_vocab *vocabulary);

std::string with_marks(const std::string &text, author by);

} // namespace ambient
