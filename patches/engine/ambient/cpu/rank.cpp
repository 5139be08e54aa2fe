// The CPU functions that rank tokens: the drafter's greedy choice, its vocabulary, and the samplers' shortlists.
#include "ambient/ops/ops.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

namespace ambient::cpu {
namespace {

std::vector<int32_t> members_of(const token_groups &vocabulary, int group) {
    std::vector<int32_t> tokens;
    while (vocabulary.token(group, int(tokens.size())) < vocabulary.tokens) {
        tokens.push_back(vocabulary.token(group, int(tokens.size())));
    }
    return tokens;
}

// Up to `quota` of the tokens, in their order.
std::vector<int32_t> highest(const std::vector<int32_t> &tokens, const float *values, size_t quota) {
    if (tokens.size() <= quota) {
        return tokens;
    }
    std::vector<uint32_t> keys(tokens.size());
    for (size_t member = 0; member < tokens.size(); member++) {
        std::memcpy(&keys[member], values + tokens[member], sizeof(float));
        keys[member] = token_groups::rank_key(keys[member], int(member));
    }
    std::vector<uint32_t> ranked = keys;
    std::nth_element(ranked.begin(), ranked.begin() + quota - 1, ranked.end(), std::greater<>());
    std::vector<int32_t> kept;
    for (size_t member = 0; member < tokens.size(); member++) {
        if (keys[member] >= ranked[quota - 1]) {
            kept.push_back(tokens[member]);
        }
    }
    return kept;
}

} // namespace

void run(const pick_op &op, int thread, int threads) {
    for (int row = thread; row < op.rows; row += threads) {
        const float *logits = op.logits + size_t(row) * op.count;
        op.choose(row, int(std::max_element(logits, logits + op.count) - logits));
    }
}

void run(const nominate_op &op, int thread, int threads) {
    for (int group = thread; group < op.vocabulary.count; group += threads) {
        const std::vector<int32_t> tokens = members_of(op.vocabulary, group);
        for (const int32_t token : tokens) {
            op.scores[token] -= op.fading;
        }
        for (int row = 0; row < op.rows; row++) {
            const float *logits = op.logits + size_t(row) * op.vocabulary.tokens;
            double sum = 0;
            for (const int32_t token : tokens) {
                sum += logits[token];
            }
            for (const int32_t token : tokens) {
                const float rise = logits[token] - float(sum / double(tokens.size()));
                op.scores[token] = std::fmin(std::fmax(op.scores[token], rise), op.highest_score);
            }
        }
        std::copy_n(highest(tokens, op.scores, op.quota).begin(), op.quota, op.chosen + group * op.quota);
    }
}

void run(const sift_op &op, int thread, int threads) {
    for (int task = thread; task < op.rows * sifted_row::groups; task += threads) {
        const int row = task / sifted_row::groups, group = task % sifted_row::groups;
        const float *logits = op.logits + size_t(row) * op.tokens;
        const std::vector<int32_t> tokens = members_of(op.vocabulary(), group);
        const std::vector<int32_t> kept = highest(tokens, logits, sifted_row::quota);
        sifted_row::entry *const entries = op.out[row].entries[group];
        std::fill_n(entries, sifted_row::quota, sifted_row::entry{-1, -INFINITY});
        sifted_row::range range = {-INFINITY, -INFINITY};
        size_t next = 0;
        for (const int32_t token : tokens) {
            const bool is_kept = next < kept.size() && kept[next] == token;
            float &highest_logit = is_kept ? range.peak : range.bound;
            highest_logit = std::fmax(highest_logit, logits[token]);
            if (is_kept) {
                entries[next++] = {token, logits[token]};
            }
        }
        op.out[row].ranges[group] = range;
    }
}

} // namespace ambient::cpu
