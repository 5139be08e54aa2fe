// Narrows the vocabulary down to what a grammar might allow.
#pragma once

#include "llama.h"

#include <vector>

struct llama_grammar;

namespace ambient {

// Tokens among which are all that a grammar sampler allows next, and the first `leading` of the vocabulary, in order.
// Empty if the grammar is too loose for that to save time.
LLAMA_API std::vector<llama_token> grammar_candidates(const llama_sampler *sampler, size_t leading);

// Null for any other kind of sampler. samplers.h defines it.
llama_grammar *grammar_of(const llama_sampler *sampler);

// Spares the first request with a grammar that work.
LLAMA_API void index_vocabulary(const llama_vocab *vocabulary);

// A new model's vocabulary may lie where an old one did.
void forget_vocabulary_index();

} // namespace ambient
