// Hands the samplers only the tokens that can survive top-k, instead of all 248,320.
#pragma once

#include "ambient/ops/switches.h"
#include "ambient/text/grammar.h"
#include "common.h"
#include "reasoning-budget.h"

#include <array>
#include <cmath>
#include <set>

namespace ambient {

constexpr size_t shortlist_lanes = 2048;

// How many of the highest logits are sure to hold the top k. Zero if a sampler before top-k could raise a logit or
// looks at them all.
inline size_t shortlist_length(const common_params_sampling &params, const llama_vocab *vocabulary) {
    int32_t suppressed = 0;
    llama_vocab_get_suppress_tokens(vocabulary, &suppressed);
    if (params.mirostat != 0 || params.top_k <= 0 || params.backend_sampling || suppressed > 0) {
        return 0;
    }
    // On a shortlist, upstream applies only the first of a token's biases.
    std::set<llama_token> biased;
    for (const llama_logit_bias &entry : params.logit_bias) {
        if (!(entry.bias <= 0) || !biased.insert(entry.token).second || biased.size() > shortlist_lanes) {
            return 0;
        }
    }
    size_t length = params.top_k + biased.size();
    for (const common_sampler_type sampler : params.samplers) {
        if (sampler == COMMON_SAMPLER_TYPE_TOP_K) {
            return length;
        }
        if (sampler == COMMON_SAMPLER_TYPE_PENALTIES && params.penalty_last_n >= 0 && params.penalty_repeat >= 1 &&
            params.penalty_freq >= 0 && params.penalty_present >= 0) {
            length += params.penalty_last_n;
        } else if (!(sampler == COMMON_SAMPLER_TYPE_DRY && params.dry_multiplier == 0) &&
                   !(sampler == COMMON_SAMPLER_TYPE_TOP_N_SIGMA && params.top_n_sigma <= 0)) {
            break;
        }
    }
    return 0;
}

// The logits come cold from the card, and reading several stretches at once hides most of the wait for them.
inline std::array<float, shortlist_lanes> lane_peaks(const float *logits, size_t count) {
    constexpr size_t stretches = 8;
    std::array<float, shortlist_lanes> peaks;
    peaks.fill(-INFINITY);
    size_t first = 0;
    for (; first + stretches * shortlist_lanes <= count; first += stretches * shortlist_lanes) {
        for (size_t lane = 0; lane < shortlist_lanes; lane++) {
            float peak = peaks[lane];
            for (size_t stretch = 0; stretch < stretches; stretch++) {
                const float logit = logits[first + stretch * shortlist_lanes + lane];
                peak = logit > peak ? logit : peak;
            }
            peaks[lane] = peak;
        }
    }
    for (; first < count; first++) {
        float &peak = peaks[first % shortlist_lanes];
        peak = logits[first] > peak ? logits[first] : peak;
    }
    return peaks;
}

// At least the `length` highest logits, in vocabulary order. Token i is in lane i mod shortlist_lanes; the lanes'
// maxima vectorise, and the length-th highest of them is a threshold that enough tokens reach.
inline void shortlist(const float *logits, size_t count, size_t length, std::vector<llama_token_data> &candidates) {
    const auto peaks = lane_peaks(logits, count);
    auto ranked = peaks;
    std::nth_element(ranked.begin(), ranked.begin() + length - 1, ranked.end(), std::greater<>());
    const float threshold = ranked[length - 1];
    std::vector<size_t> lanes;
    for (size_t lane = 0; lane < shortlist_lanes; lane++) {
        if (peaks[lane] >= threshold) {
            lanes.push_back(lane);
        }
    }
    candidates.clear();
    for (size_t first = 0; first < count; first += shortlist_lanes) {
        for (const size_t lane : lanes) {
            if (first + lane < count && logits[first + lane] >= threshold) {
                candidates.push_back({llama_token(first + lane), logits[first + lane], 0.0f});
            }
        }
    }
}

// The length of this sampler's shortlist for a row, or zero. A template, because its type is private to sampling.cpp.
template <typename Sampler> size_t usable_length(const Sampler &sampler, llama_context *context, int row) {
    const bool is_forced =
        sampler.rbudget && common_reasoning_budget_get_state(sampler.rbudget) == REASONING_BUDGET_FORCING;
    if (!enabled(feature::sampling) || is_forced) {
        return 0;
    }
    const size_t length = shortlist_length(sampler.params, llama_model_get_vocab(llama_get_model(context)));
    return length > 0 && length <= shortlist_lanes / 2 && !llama_get_sampled_logits_ith(context, row) ? length : 0;
}

// In place of the sampler's set_logits.
template <typename Sampler> void set_candidates(Sampler &sampler, llama_context *context, int row, bool grammar_first) {
    const size_t length = grammar_first && sampler.grmr ? 0 : usable_length(sampler, context, row);
    if (length > 0) {
        const size_t count = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
        shortlist(llama_get_logits_ith(context, row), count, length, sampler.cur);
        sampler.cur_p = {sampler.cur.data(), sampler.cur.size(), -1, false};
    }
    if (length == 0 || sampler.cur.size() < length) {
        sampler.set_logits(context, row);
    }
}

// The same after the grammar has refused a token. Top-k starts from the vocabulary's first k tokens and no barred one
// displaces another, so with those included it breaks ties as it would on the whole vocabulary.
template <typename Sampler> void set_grammar_candidates(Sampler &sampler, llama_context *context, int row) {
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
