// The texts that a reply's drafts are copied from.
#pragma once

#include "ambient/draft/experience.h"
#include "ambient/draft/rewriter.h"

namespace ambient {

// Where a prompt's parts end, in tokens.
struct prompt_parts {
    size_t instructions, before_last_message, all;
};

struct copy_guess {
    token_id token = no_token;
    float chance = 0;
    draft_source source = draft_source::prompt;
    size_t quoted = 0; // the place in the last message that matches best, or 0
};

// The end of a reply, which may have been continued with drafts.
struct reply_end {
    token_list tokens;    // as many as a match can have, or more
    size_t quote_end = 0; // the place after what it has last quoted of the last message, or 0
    int32_t since_quote = 0;
};

class LLAMA_API text_sources {
  public:
    explicit text_sources(rewriter &forms) : forms(forms) {}

    // `text` is the prompt, and the reply so far.
    void begin(const token_id *text, size_t count, prompt_parts parts, std::shared_ptr<experience> known);

    // Adds a token of the reply, and teaches each source's weight by it. Returns what had been guessed.
    copy_guess follow(token_id token);

    // The reply joins the earlier ones.
    void finish();

    const token_list &text() const { return context.tokens(); }
    const reply_end &end() const { return current; }
    draft_chances &chances() const { return known->chances; }
    bool ends_turn(token_id token) const { return forms.ends_turn(token); }

    // The likeliest next token, and the way on from there with any token.
    copy_guess guess(const reply_end &end) const { return likeliest(proposals_for(end)); }
    void extend(reply_end &end, token_id token, const copy_guess &guessed) const;

  private:
    struct proposal {
        token_id token;
        evidence given;
        size_t place = 0;
        float chance = 0; // of the token, by all that propose it
    };

    rewriter &forms;
    prompt_parts parts = {};
    size_t first_unsaved = 0; // a reply that was parked has saved its start
    token_index context, rewritten;
    bool has_escaped = false;
    std::shared_ptr<experience> known;
    reply_end current;

    token_list conversation() const;
    std::optional<departure> departure_at(const reply_end &end) const;
    size_t respelled_place(const reply_end &end) const;
    std::vector<proposal> proposals_for(const reply_end &end) const;
    void weigh(std::vector<proposal> &proposals) const;
    static copy_guess likeliest(const std::vector<proposal> &proposals);
};

} // namespace ambient
