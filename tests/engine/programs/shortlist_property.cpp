// Compares shortlists of seeded logits, with ties and barred tokens, against a sort: from whole rows, and from sifted
// ones.
#include "ambient/ops/ops.h"
#include "ambient/text/shortlist.h"

#include <cstdio>
#include <random>

using namespace ambient;

// In vocabulary order, and with none missing.
static bool holds_highest(const std::vector<llama_token_data> &found, const std::vector<float> &logits, size_t length) {
    std::vector<float> sorted = logits;
    std::nth_element(sorted.begin(), sorted.begin() + length - 1, sorted.end(), std::greater<>());
    auto next = found.begin();
    for (size_t token = 0; token < logits.size(); token++) {
        const bool is_listed = next != found.end() && size_t(next->id) == token && next->logit == logits[token];
        if (!is_listed && logits[token] >= sorted[length - 1]) {
            return false;
        }
        next += is_listed;
    }
    return next == found.end();
}

int main() {
    std::mt19937 random(1);
    int answered = 0, declined = 0;
    for (int trial = 0; trial < 200; trial++) {
        const size_t length = 1 + random() % (trial % 2 ? 1024 : longest_sifted_shortlist);
        const size_t count = length + random() % 40000, levels = 1 + random() % 5000;
        std::vector<float> logits(count);
        for (float &logit : logits) {
            logit = random() % 10 == 0 ? -INFINITY : float(random() % levels) - 100;
        }
        // One group has more of the highest than the card keeps, and they differ only in their last bits.
        const token_groups vocabulary = {int32_t(count), sifted_row::groups};
        for (int member = 0; trial % 8 == 0 && vocabulary.token(3, member) < vocabulary.tokens; member++) {
            logits[vocabulary.token(3, member)] = 9000 + float(member) / 512;
        }
        std::vector<llama_token_data> found, sifted;
        shortlist(logits.data(), count, length, found);
        sifted_row row;
        cpu::run(sift_op{&row, vocabulary.tokens, 1, logits.data()}, 0, 1);
        const bool is_answered = shortlist(row, length, sifted);
        if (!holds_highest(found, logits, length) || (is_answered && !holds_highest(sifted, logits, length))) {
            std::printf("trial %d: a token is missing\n", trial);
            return 1;
        }
        (is_answered ? answered : declined) += trial % 2 == 0;
    }
    std::printf("of the short ones, %d were answered from a sifted row and %d declined\n", answered, declined);
    return answered < 50 || declined < 10;
}
