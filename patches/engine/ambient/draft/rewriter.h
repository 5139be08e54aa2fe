// Turns a prompt's tokens into those of a reply that quotes it: without the numbers that tools put before a file's
// lines, or escaped as in a JSON string. Tokenising it all anew would take too long, so only the seams are.
#pragma once

#include "ambient/draft/token-index.h"
#include "llama.h"

#include <string>
#include <unordered_map>

namespace ambient {

class LLAMA_API rewriter {
  public:
    explicit rewriter(const llama_vocab *vocabulary);

    // Empty if no line has a number.
    token_list without_line_numbers(const token_list &text);

    token_list escaped(const token_list &text);

    // Whether a reply with this token may be inside a JSON string.
    bool has_backslash(token_id token) { return traits_of(token) & backslash; }
    bool ends_turn(token_id token) const { return token == no_token || llama_vocab_is_eog(vocabulary, token); }

    // The token that spells a space and then this one, or none.
    token_id with_space(token_id token) const;

    void forget() { seams.clear(); }

  private:
    enum trait : uint8_t {
        known = 1,
        ends_line = 2,
        needs_escape = 4,
        backslash = 8,
        starts_word = 16,
        ends_word = 32
    };

    const llama_vocab *const vocabulary;
    std::vector<uint8_t> traits;
    std::unordered_map<std::string, token_list> seams;

    std::string piece_of(token_id token) const;
    uint8_t traits_of(token_id token);
    void append_seam(token_list &to, const std::string &text);
    size_t skip_line_number(const token_list &text, size_t first, std::string &rest) const;
};

} // namespace ambient
