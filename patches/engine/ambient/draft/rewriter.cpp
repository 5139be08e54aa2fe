#include "ambient/draft/rewriter.h"

#include "llama-vocab.h"

#include <cctype>

namespace ambient {

rewriter::rewriter(const llama_vocab *vocabulary) : vocabulary(vocabulary), traits(vocabulary->n_tokens()) {}

std::string rewriter::piece_of(token_id token) const {
    return token == no_token ? std::string() : vocabulary->token_to_piece(token);
}

// Byte-level vocabularies write a space as this letter.
token_id rewriter::with_space(token_id token) const {
    const bool is_text = token != no_token && vocabulary->is_normal(token);
    return is_text ? vocabulary->text_to_token("\u0120" + vocabulary->get_token_data(token).text) : no_token;
}

uint8_t rewriter::traits_of(token_id token) {
    if (token == no_token) {
        return known;
    }
    if (!traits[token]) {
        const std::string piece = piece_of(token);
        const auto has = [&](const char *letters) { return piece.find_first_of(letters) != std::string::npos; };
        const unsigned char first = piece.empty() ? ' ' : piece.front(), last = piece.empty() ? 'a' : piece.back();
        traits[token] = known | (last == '\n' ? ends_line : 0) | (has("\"\\\n\r\t") ? needs_escape : 0) |
                        (has("\\") ? backslash : 0) | (std::isspace(first) || std::isdigit(first) ? 0 : starts_word) |
                        (std::isalnum(last) ? ends_word : 0);
    }
    return traits[token];
}

void rewriter::append_seam(token_list &to, const std::string &text) {
    constexpr size_t most_kept = 16384, longest = 256;
    if (text.size() > longest) {
        return to.push_back(no_token);
    }
    if (seams.size() >= most_kept) {
        seams.clear();
    }
    const auto [seam, is_new] = seams.try_emplace(text);
    if (is_new) {
        seam->second = vocabulary->tokenize(text, /*add_special*/ false, /*parse_special*/ false);
    }
    to.insert(to.end(), seam->second.begin(), seam->second.end());
}

// Returns the token after a line's number, or `first` if it has none. The number's last token may hold more: `rest`.
size_t rewriter::skip_line_number(const token_list &text, size_t first, std::string &rest) const {
    constexpr size_t most_tokens = 12;
    std::string start;
    for (size_t end = first; end < std::min(first + most_tokens, text.size());) {
        start += piece_of(text[end++]);
        const size_t digits = start.find_first_not_of(' '), after = start.find_first_not_of("0123456789", digits);
        // A space after the separator is in the next token.
        if (after == std::string::npos || start.substr(after) == ":" || start.substr(after) == "|") {
            continue;
        }
        for (const std::string_view separator : {"\t", "\u2192", ": ", "| ", "|"}) {
            if (after > digits && start.compare(after, separator.size(), separator) == 0) {
                rest = start.substr(after + separator.size());
                return end;
            }
        }
        break;
    }
    return first;
}

token_list rewriter::without_line_numbers(const token_list &text) {
    token_list out;
    bool has_numbers = false;
    for (size_t at = 0; at < text.size();) {
        std::string rest;
        const bool starts_line = !out.empty() && traits_of(out.back()) & ends_line;
        const size_t end = starts_line ? skip_line_number(text, at, rest) : at;
        if (end == at) {
            out.push_back(text[at++]);
            continue;
        }
        // A blank line joins the token before it, and an indentation the one after it.
        at = end;
        if (at < text.size() && text[at] != no_token && (rest.empty() || rest.back() != '\n')) {
            rest += piece_of(text[at++]);
        }
        const std::string before = piece_of(out.back());
        out.pop_back();
        append_seam(out, before + rest);
        has_numbers = true;
    }
    return has_numbers ? out : token_list();
}

token_list rewriter::escaped(const token_list &text) {
    token_list out;
    for (size_t at = 0; at < text.size();) {
        // A backslash joins the punctuation before it.
        const uint8_t own = traits_of(text[at]), next = at + 1 < text.size() ? traits_of(text[at + 1]) : 0;
        if (text[at] == no_token || !(own & needs_escape || (next & needs_escape && !(own & ends_word)))) {
            out.push_back(text[at++]);
            continue;
        }
        // The letter of an escape runs on into what follows it.
        std::string seam;
        bool goes_on = true;
        for (; goes_on && at < text.size() && text[at] != no_token; at++) {
            for (const char letter : piece_of(text[at])) {
                const size_t which = std::string_view("\"\\\n\r\t").find(letter);
                seam += which == std::string::npos ? std::string{letter} : std::string{'\\', "\"\\nrt"[which]};
            }
            const uint8_t after = at + 1 < text.size() ? traits_of(text[at + 1]) : 0;
            goes_on = after & needs_escape || (traits_of(text[at]) & needs_escape && after & starts_word);
        }
        append_seam(out, seam);
    }
    return out;
}

} // namespace ambient
