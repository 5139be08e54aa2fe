// Hands the samplers only the tokens that can survive top-k, instead of all 248,320.
#pragma once

#include "ambient/ops/layout.h"
#include "common.h"

#include <algorithm>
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

// A longer shortlist would often reach below what the card has kept of some group.
constexpr size_t longest_sifted_shortlist = sifted_row::groups * 3 / 4;

// The same from a sifted row, whose groups serve as the lanes. False if it may lack one of those logits.
inline bool shortlist(const sifted_row &row, size_t length, std::vector<llama_token_data> &candidates) {
    if (length > longest_sifted_shortlist) {
        return false;
    }
    std::array<float, sifted_row::groups> ranked;
    float bound = -INFINITY;
    for (int group = 0; group < sifted_row::groups; group++) {
        ranked[group] = row.ranges[group].peak;
        bound = std::max(bound, row.ranges[group].bound);
    }
    std::nth_element(ranked.begin(), ranked.begin() + length - 1, ranked.end(), std::greater<>());
    const float threshold = ranked[length - 1];
    if (!(threshold > bound)) {
        return false;
    }
    candidates.clear();
    for (int group = 0; group < sifted_row::groups; group++) {
        for (int i = 0; row.ranges[group].peak >= threshold && i < sifted_row::quota; i++) {
            if (const sifted_row::entry entry = row.entries[group][i]; entry.logit >= threshold) {
                candidates.push_back({entry.token, entry.logit, 0.0f});
            }
        }
    }
    std::sort(candidates.begin(), candidates.end(), [](const auto &a, const auto &b) { return a.id < b.id; });
    return true;
}

} // namespace ambient
