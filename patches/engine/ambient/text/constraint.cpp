#include "ambient/text/constraint.h"

#include "ambient/constrain/interface.h"
#include "ambient/core/switches.h"
#include "chat.h"
#include "common.h"

#include <dlfcn.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <filesystem>
#include <future>
#include <utility>

namespace ambient {
namespace {

constexpr std::string_view demand_mark = "%ambient ";

// Asking about one token takes about a hundredth of the time of a mask.
constexpr size_t most_asked_singly = 128;

rust::text view(std::string_view text) { return {text.data(), text.size()}; }

// What one call into the library sends back.
struct exchange {
    std::function<bool()> is_abandoned = [] { return false; };
    std::vector<std::pair<rust::part, std::string>> parts = {};
    rust::caller caller = {this,
                           [](void *self, rust::part kind, rust::text text) {
                               static_cast<exchange *>(self)->parts.emplace_back(kind,
                                                                                 std::string(text.start, text.length));
                           },
                           [](void *self) { return static_cast<exchange *>(self)->is_abandoned(); }};

    void throw_error(std::string_view start = "") const {
        if (!parts.empty() && parts.back().first == rust::part::error) {
            throw std::invalid_argument(std::string(start) + parts.back().second);
        }
    }
};

// It is built beside the binary that holds this code.
std::string trial_program() {
    Dl_info binary = {};
    dladdr(&demand_mark, &binary);
    return std::filesystem::absolute(binary.dli_fname).replace_filename("ambient-grammar");
}

struct vocabulary_index {
    int32_t tokens;
    std::shared_future<const rust::library *> library;

    explicit vocabulary_index(const llama_vocab *vocabulary) : tokens(llama_vocab_n_tokens(vocabulary)) {
        // The texts are copied here, because a server that sleeps frees its vocabulary.
        std::vector<std::pair<std::string, rust::token_kind>> texts;
        for (llama_token token = 0; token < tokens; token++) {
            const auto kind = llama_vocab_is_eog(vocabulary, token)       ? rust::token_kind::ending
                              : llama_vocab_is_control(vocabulary, token) ? rust::token_kind::control
                                                                          : rust::token_kind::text;
            texts.emplace_back(common_token_to_piece(vocabulary, token, kind != rust::token_kind::text), kind);
        }
        library = std::async(std::launch::async, [texts = std::move(texts)]() mutable -> const rust::library * {
            const auto owned = std::move(texts);
            std::vector<rust::piece> pieces;
            for (const auto &[text, kind] : owned) {
                pieces.push_back({view(text), kind});
            }
            return rust::ambient_library(pieces.data(), pieces.size(), view(trial_program()));
        });
    }
};

// Only the first call needs the vocabulary.
const vocabulary_index &index_of(const llama_vocab *vocabulary = nullptr) {
    static const vocabulary_index index(vocabulary);
    return index;
}

std::pair<std::string_view, std::string_view> demand_and_start(std::string_view grammar) {
    const size_t end = grammar.find('\n');
    return {grammar.substr(demand_mark.size(), end - demand_mark.size()), grammar.substr(end + 1)};
}

// Empty if there is no grammar, or it is upstream's.
std::string demand_of(const common_params_sampling &params) {
    const std::string &grammar = params.grammar.grammar;
    if (params.grammar.type != COMMON_GRAMMAR_TYPE_USER) {
        return is_demand(grammar) ? grammar : "";
    }
    if (grammar.empty() || !enabled(feature::api)) {
        return "";
    }
    std::vector<std::string> triggers;
    for (const common_grammar_trigger &trigger : params.grammar_triggers) {
        if (trigger.type != COMMON_GRAMMAR_TRIGGER_TYPE_WORD && trigger.type != COMMON_GRAMMAR_TRIGGER_TYPE_TOKEN) {
            throw std::invalid_argument("grammar_triggers may hold words and tokens, but no patterns");
        }
        triggers.push_back(params.grammar_lazy ? trigger.value : "");
    }
    return as_grammar(nlohmann::json{{"grammar", grammar}, {"triggers", triggers}}.dump(), "");
}

using follower_ptr = std::unique_ptr<rust::follower, decltype(&rust::ambient_drop)>;

follower_ptr follow(const llama_vocab *vocabulary, const std::string &grammar, exchange &answers) {
    const auto [demand, start] = demand_and_start(grammar);
    const rust::library *library = index_of(vocabulary).library.get();
    follower_ptr made(rust::ambient_follow(library, view(demand), view(start), &answers.caller), rust::ambient_drop);
    answers.throw_error();
    return made;
}

rust::follower *follower_of(const llama_sampler *sampler) { return static_cast<rust::follower *>(sampler->ctx); }

const uint32_t *mask_of(llama_sampler *sampler) {
    exchange answers;
    const uint32_t *mask = rust::ambient_mask(follower_of(sampler), &answers.caller);
    answers.throw_error(constraint_failure);
    return mask;
}

bool has(const uint32_t *mask, llama_token token) { return mask[token / 32] >> token % 32 & 1; }

void bar_others(llama_sampler *sampler, llama_token_data_array *candidates) {
    const uint32_t *mask = candidates->size > most_asked_singly ? mask_of(sampler) : nullptr;
    bool is_any_left = false;
    for (llama_token_data *each = candidates->data; each != candidates->data + candidates->size; each++) {
        each->logit = (mask ? has(mask, each->id) : allows(sampler, each->id)) ? each->logit : -INFINITY;
        is_any_left = is_any_left || each->logit != -INFINITY;
    }
    // A thinking budget forces its closing tag even after a <think> inside a string. The grammar wins.
    for (size_t i = 0; mask && !is_any_left && i < candidates->size; i++) {
        candidates->data[i].logit = has(mask, candidates->data[i].id) ? 0 : -INFINITY;
    }
}

llama_sampler_i sampler_interface = [] {
    llama_sampler_i functions = {};
    functions.name = [](const llama_sampler *) { return "constraint"; };
    functions.apply = bar_others;
    functions.accept = [](llama_sampler *sampler, llama_token token) {
        exchange answers;
        rust::ambient_accept(follower_of(sampler), token, &answers.caller);
        answers.throw_error(constraint_failure);
    };
    functions.clone = [](const llama_sampler *sampler) {
        return llama_sampler_init(sampler->iface, rust::ambient_copy(follower_of(sampler)));
    };
    functions.free = [](llama_sampler *sampler) { rust::ambient_drop(follower_of(sampler)); };
    return functions;
}();

} // namespace

std::string as_grammar(const std::string &demand, const std::string &start) {
    return std::string(demand_mark) + demand + "\n" + start;
}

bool is_demand(std::string_view grammar) { return grammar.substr(0, demand_mark.size()) == demand_mark; }

std::string grammar_of_format(const std::string &schema) {
    return enabled(feature::api) ? as_grammar("{\"format\":" + (schema == "null" ? "{}" : schema) + "}", "") : "";
}

void index_vocabulary(const llama_vocab *vocabulary) { index_of(vocabulary).library.wait(); }

std::vector<std::string> compile_constraint(const llama_vocab *vocabulary, const common_params_sampling &params,
                                            const std::function<bool()> &is_abandoned) {
    const std::string grammar = demand_of(params);
    if (grammar.empty()) {
        // Upstream's grammar for another kind of template has only an outline of each tool.
        const bool is_outline = params.grammar.type == COMMON_GRAMMAR_TYPE_TOOL_CALLS && enabled(feature::api);
        return is_outline ? std::vector<std::string>{"*"} : std::vector<std::string>();
    }
    exchange answers = {is_abandoned};
    follow(vocabulary, grammar, answers);
    std::vector<std::string> unheld;
    for (auto &[kind, place] : answers.parts) {
        unheld.push_back(std::move(place));
    }
    return unheld;
}

constraint_choice::constraint_choice(const llama_vocab *vocabulary, const common_params_sampling &params) {
    // Upstream makes samplers as soon as it has the weights, so the index grows while the contexts are made.
    index_of(vocabulary);
    const std::string grammar = demand_of(params);
    if (grammar.empty()) {
        for_upstream = common_grammar_value(params.grammar);
    } else {
        exchange answers;
        ours.reset(llama_sampler_init(&sampler_interface, follow(vocabulary, grammar, answers).release()));
    }
}

bool is_constraint(const llama_sampler *sampler) { return sampler && sampler->iface == &sampler_interface; }

bool allows(llama_sampler *constraint, llama_token token) {
    exchange answers;
    const bool is_allowed = rust::ambient_allows(follower_of(constraint), token, &answers.caller);
    answers.throw_error(constraint_failure);
    return is_allowed;
}

std::vector<llama_token> allowed_tokens(llama_sampler *constraint) {
    const uint32_t *mask = mask_of(constraint);
    std::vector<llama_token> tokens;
    for (int32_t word = 0, words = (index_of().tokens + 31) / 32; word < words; word++) {
        for (uint32_t bits = mask[word]; bits != 0; bits &= bits - 1) {
            tokens.push_back(32 * word + __builtin_ctz(bits));
        }
    }
    return tokens;
}

common_chat_msg read_constrained(std::string_view grammar, const std::string &generated, bool is_growing) {
    const auto [demand, start] = demand_and_start(grammar);
    exchange answers;
    rust::ambient_read(index_of().library.get(), view(demand), view(std::string(start) + generated), is_growing,
                       &answers.caller);
    answers.throw_error();
    common_chat_msg message;
    message.role = "assistant";
    for (auto &[kind, text] : answers.parts) {
        (kind == rust::part::thought     ? message.reasoning_content
         : kind == rust::part::answer    ? message.content
         : kind == rust::part::tool_name ? message.tool_calls.emplace_back().name
                                         : message.tool_calls.back().arguments) = std::move(text);
    }
    return message;
}

} // namespace ambient
