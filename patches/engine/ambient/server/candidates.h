// What sampling.cpp calls in place of a sampler's set_logits. Templates, because the sampler's type is private to it.
#pragma once

#include "ambient/core/options.h"
#include "ambient/graph/context.h"
#include "ambient/text/grammar.h"
#include "ambient/text/shortlist.h"
#include "reasoning-budget.h"

namespace ambient {

// The length of this sampler's shortlist for a row, or zero.
template <typename Sampler> size_t usable_length(const Sampler &sampler, llama_context *context, int row) {
    const bool is_forced =
        sampler.rbudget && common_reasoning_budget_get_state(sampler.rbudget) == REASONING_BUDGET_FORCING;
    if (!enabled(feature::sampling) || is_forced) {
        return 0;
    }
    const size_t length = shortlist_length(sampler.params, llama_model_get_vocab(llama_get_model(context)));
    return length > 0 && length <= shortlist_lanes / 2 && !llama_get_sampled_logits_ith(context, row) ? length : 0;
}

// Brings the whole row to the host, if it is not there.
inline void fetch_logits(llama_context *context, int row) {
    if (const auto &sifting = state_of(context)->sifting; sifting && sifting->row(row)) {
        sifting->fetch(context, row);
        statistics().fetched_rows++;
    }
}

template <typename Sampler> void set_candidates(Sampler &sampler, llama_context *context, int row, bool grammar_first) {
    const size_t length = grammar_first && sampler.grmr ? 0 : usable_length(sampler, context, row);
    const auto &sifting = state_of(context)->sifting;
    const sifted_row *sifted = sifting ? sifting->row(row) : nullptr;
    sampler.cur.clear();
    if (length > 0 && sifted && shortlist(*sifted, length, sampler.cur)) {
        statistics().sifted_rows++;
    } else {
        fetch_logits(context, row);
        if (length > 0) {
            const size_t count = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
            shortlist(llama_get_logits_ith(context, row), count, length, sampler.cur);
        }
    }
    sampler.cur_p = {sampler.cur.data(), sampler.cur.size(), -1, false};
    if (length == 0 || sampler.cur.size() < length) {
        sampler.set_logits(context, row);
    }
}

// The same after the grammar has refused a token. Top-k starts from the vocabulary's first k tokens and no barred one
// displaces another, so with those included it breaks ties as it would on the whole vocabulary.
template <typename Sampler> void set_grammar_candidates(Sampler &sampler, llama_context *context, int row) {
    fetch_logits(context, row);
    const std::vector<llama_token> tokens = usable_length(sampler, context, row) > 0
                                                ? grammar_candidates(sampler.grmr, sampler.params.top_k)
                                                : std::vector<llama_token>();
    if (tokens.empty()) {
        return sampler.set_logits(context, row);
    }
    const float *logits = llama_get_logits_ith(context, row);
    sampler.cur.clear();
    for (const llama_token token : tokens) {
        sampler.cur.push_back({token, logits[token], 0.0f});
    }
    sampler.cur_p = {sampler.cur.data(), sampler.cur.size(), -1, false};
}

} // namespace ambient
