// Compares shortlists of seeded logits, with ties and barred tokens, against a sort.
#include "ambient/text/shortlist.h"

#include <cstdio>
#include <random>

int main() {
    std::mt19937 random(1);
    for (int trial = 0; trial < 200; trial++) {
        const size_t length = 1 + random() % 1024, count = length + random() % 40000, levels = 1 + random() % 5000;
        std::vector<float> logits(count);
        for (float &logit : logits) {
            logit = random() % 10 == 0 ? -INFINITY : float(random() % levels) - 100;
        }
        std::vector<llama_token_data> found;
        ambient::shortlist(logits.data(), count, length, found);

        std::vector<float> sorted = logits;
        std::sort(sorted.rbegin(), sorted.rend());
        auto next = found.begin();
        for (size_t token = 0; token < count; token++) {
            const bool is_listed = next != found.end() && size_t(next->id) == token && next->logit == logits[token];
            if (!is_listed && logits[token] >= sorted[length - 1]) {
                std::printf("trial %d: token %zu is missing\n", trial, token);
                return 1;
            }
            next += is_listed;
        }
    }
}
