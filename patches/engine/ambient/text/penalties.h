// Repetition penalties by token id, instead of one hash look-up for each of 248,320 candidates.
#pragma once

#include "ambient/core/switches.h"
#include "llama.h"

namespace ambient {

// Works while every penalised token is still at its own index; otherwise returns false and changes nothing.
template <typename Penalties> bool penalise_by_id(const Penalties &penalties, llama_token_data_array &candidates) {
    const auto is_in_place = [&](const auto &entry) {
        return size_t(entry.first) < candidates.size && candidates.data[entry.first].id == entry.first;
    };
    if (!enabled(feature::sampling) ||
        !std::all_of(penalties.token_count.begin(), penalties.token_count.end(), is_in_place)) {
        return false;
    }
    for (const auto &[token, count] : penalties.token_count) {
        float &logit = candidates.data[token].logit;
        logit = logit > 0 ? logit / penalties.penalty_repeat : logit * penalties.penalty_repeat;
        logit -= float(count) * penalties.penalty_freq + penalties.penalty_present;
    }
    candidates.sorted = false;
    return true;
}

} // namespace ambient
