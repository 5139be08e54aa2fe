// Holds a reply to a format, to tools or to a raw grammar, as one of llama.cpp's samplers. The work is done by the Rust
// library in constrain/.
#pragma once

#include "llama-cpp.h"

#include <functional>
#include <string>
#include <string_view>
#include <vector>

struct common_chat_msg;
struct common_params_sampling;

namespace ambient {

// Starts the errors of a reply that cannot go on under its grammar.
inline constexpr std::string_view constraint_failure = "the reply cannot follow its grammar: ";

// Upstream carries a grammar as a string, so a demand travels as one. `demand` is the JSON of constrain/src/design.rs,
// and `start` is what the prompt has written of the reply.
std::string as_grammar(const std::string &demand, const std::string &start);
bool is_demand(std::string_view grammar);

// In place of upstream's conversion of a schema. Empty if that is to run.
std::string grammar_of_format(const std::string &schema);

// Returns once the vocabulary is indexed, so that the first grammar does not wait for that. A server has one model.
void index_vocabulary(const llama_vocab *vocabulary);

// Compiles the grammar of these settings unless that has been done, and returns the places in tools' schemas that it
// does not enforce. Throws std::invalid_argument if it is refused.
std::vector<std::string> compile_constraint(const llama_vocab *vocabulary, const common_params_sampling &params,
                                            const std::function<bool()> &is_abandoned);

// The sampler for some settings' grammar, or else that grammar, if upstream has made it for another kind of template.
struct constraint_choice {
    constraint_choice(const llama_vocab *vocabulary, const common_params_sampling &params);

    llama_sampler_ptr ours;
    std::string for_upstream;

    llama_sampler *take(llama_sampler *upstreams) { return ours ? ours.release() : upstreams; }
};

bool is_constraint(const llama_sampler *sampler);

// Of such a sampler: whether a token may come next, and all that may, in order.
bool allows(llama_sampler *constraint, llama_token token);
std::vector<llama_token> allowed_tokens(llama_sampler *constraint);

// The thought, the answer and the calls of a reply that follows a demand.
common_chat_msg read_constrained(std::string_view grammar, const std::string &generated, bool is_growing);

} // namespace ambient
