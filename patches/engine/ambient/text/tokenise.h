// Tokenises a chat prompt one message at a time, and remembers the messages.
#pragma once

#include "common.h"

namespace ambient {

// Whether this tokeniser's prompts can be cut at all.
bool cuts_by_message(const llama_vocab *vocab);

// The same result as common_tokenize, to which it leaves any prompt that cannot be cut safely.
llama_tokens tokenise_by_message(const llama_vocab *vocab, const std::string &text, bool add_special,
                                 bool parse_special);

// How many messages came from the cache so far.
uint64_t cached_messages_served();

} // namespace ambient
