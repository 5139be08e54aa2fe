// The way from a sampler to its grammar, which is private to llama-sampler.cpp. A hook defines it there.
#pragma once

struct llama_grammar;
struct llama_sampler;

namespace ambient {

// Null for any other kind of sampler.
llama_grammar *grammar_of(const llama_sampler *sampler);

// A new model's vocabulary may lie where an old one did.
void forget_vocabulary_index();

} // namespace ambient
