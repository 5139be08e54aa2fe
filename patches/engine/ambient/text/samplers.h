// The engine's part of llama-sampler.cpp, which alone includes this: the grammar sampler's type is private to it.
#pragma once

#include "ambient/text/grammar.h"
#include "ambient/text/penalties.h"

#include <string_view>

llama_grammar *ambient::grammar_of(const llama_sampler *sampler) {
    const bool is_grammar = std::string_view(llama_sampler_name(sampler)) == "grammar";
    return is_grammar ? static_cast<llama_sampler_grammar *>(sampler->ctx)->grammar : nullptr;
}
