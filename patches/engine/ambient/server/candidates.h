// What sampling.cpp calls in place of a sampler's set_logits. Templates, because the sampler's type is private to it.
#pragma once

#include "ambient/core/options.h"
#include "ambient/graph/context.h"
#include "ambient/text/constraint.h"
#include "ambient/text/shortlist.h"
#include "reasoning-budget.h"

namespace ambient {

template <typename Sampler> bool is_forced(const Sampler &sampler) {
    return sampler.rbudget && common_reasoning_budget_get_state(sampler.rbudget) == REASONING_BUDGET_FORCING;
}

// The length of this sampler's shortlist for a row, or zero.
template <typename Sampler> size_t usable_length(const Sampler &sampler, llama_context *context, int row) {
    if (!enabled(feature::sampling) || is_forced(sampler)) {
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

// At least the `length` highest logits of a row, in the vocabulary's order.
inline void take_highest(llama_context *context, int row, size_t length, std::vector<llama_token_data> &candidates) {
    const auto &sifting = state_of(context)->sifting;
    const sifted_row *sifted = sifting ? sifting->row(row) : nullptr;
    if (sifted && shortlist(*sifted, length, candidates)) {
        statistics().sifted_rows++;
        return;
    }
    fetch_logits(context, row);
    const size_t count = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    shortlist(llama_get_logits_ith(context, row), count, length, candidates);
}

template <typename Sampler> void set_whole_row(Sampler &sampler, llama_context *context, int row) {
    fetch_logits(context, row);
    sampler.set_logits(context, row);
}

template <typename Sampler> void set_candidates(Sampler &sampler, llama_context *context, int row, bool grammar_first) {
    const size_t length = grammar_first && sampler.grmr ? 0 : usable_length(sampler, context, row);
    if (length > 0) {
        take_highest(context, row, length, sampler.cur);
        sampler.cur_p = {sampler.cur.data(), sampler.cur.size(), -1, false};
    }
    if (length == 0 || sampler.cur.size() < length) {
        set_whole_row(sampler, context, row);
    }
}

// After the grammar has refused a token, the next one comes from so many of the likeliest, if it allows any of them.
// That needs neither a mask nor the whole row, and it is the same however the logits reached the host.
constexpr size_t second_choices = 64;

template <typename Sampler> void set_grammar_candidates(Sampler &sampler, llama_context *context, int row) {
    // A bias or a forced token may rule out all of those.
    if (!is_constraint(sampler.grmr) || !sampler.params.logit_bias.empty() || is_forced(sampler)) {
        return set_whole_row(sampler, context, row);
    }
    std::vector<llama_token_data> &candidates = sampler.cur;
    take_highest(context, row, second_choices, candidates);
    std::stable_sort(candidates.begin(), candidates.end(), [](auto a, auto b) { return a.logit > b.logit; });
    candidates.resize(std::min(candidates.size(), second_choices));
    const auto is_refused = [&](const llama_token_data &each) { return !allows(sampler.grmr, each.id); };
    candidates.erase(std::remove_if(candidates.begin(), candidates.end(), is_refused), candidates.end());
    if (candidates.empty()) {
        fetch_logits(context, row);
        const float *logits = llama_get_logits_ith(context, row);
        for (const llama_token token : allowed_tokens(sampler.grmr)) {
            candidates.push_back({token, logits[token], 0.0f});
        }
    }
    sampler.cur_p = {candidates.data(), candidates.size(), -1, false};
}

} // namespace ambient
