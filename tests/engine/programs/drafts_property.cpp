// Seeded properties of the index of tokens, the planner of rounds and the measuring of their costs.
#include "ambient/draft/planner.h"

#include <cstdio>
#include <numeric>
#include <random>

namespace {

using namespace ambient;

void require(bool holds, const char *what, unsigned seed) {
    if (!holds) {
        std::printf("FAILED with seed %u: %s\n", seed, what);
        std::exit(1);
    }
}

int32_t match_at(const token_list &all, size_t place, const token_list &text) {
    const auto before = std::make_reverse_iterator(all.begin() + place);
    const int32_t length = int32_t(std::mismatch(before, all.rend(), text.rbegin(), text.rend()).first - before);
    return std::min(length, token_index::longest_match);
}

void check_index(unsigned seed) {
    std::mt19937 random(seed);
    token_index index;
    token_list all;
    for (int edit = 0; edit < 12; edit++) {
        all.resize(random() % (all.size() + 1));
        for (size_t added = random() % 1500; added > 0; added--) {
            all.push_back(token_id(random() % 200));
        }
        index.assign(all.data(), all.size());
        require(index.tokens() == all, "it holds what it was given", seed);
        for (int query = 0; query < 20 && all.size() > 1; query++) {
            const size_t end = 1 + random() % (all.size() - 1);
            token_list text(all.begin() + end - std::min<size_t>(end, 1 + random() % 40), all.begin() + end);
            text.insert(text.begin(), 999);
            std::vector<size_t> places;
            index.find(text, [&](size_t place, int32_t length) {
                require(place < all.size() && length == match_at(all, place, text), "a match has its length", seed);
                require(!std::count(places.begin(), places.end(), place), "no place comes twice", seed);
                places.push_back(place);
            });
            // Newer places may crowd out a match of one token.
            require(text.size() < 3 || std::count(places.begin(), places.end(), end), "a match is found", seed);
        }
    }
}

// Replies of random tokens, which no copy can foresee, with a drafter that is right by chance.
struct simulation {
    rewriter &forms;
    std::vector<double> chances;
    round_limits limits;
    cost_table card;
    bool measures;
    unsigned seed;

    double mean_columns = 0;

    // Tokens a millisecond. With `fixed` steps, nothing is planned.
    double rate(std::optional<int32_t> fixed) {
        std::mt19937 random(seed);
        round_costs costs(measures ? std::nullopt : std::optional(card));
        experiences known;
        draft_counts counts;
        std::vector<reply_prospects> replies(chances.size(), reply_prospects(forms));
        std::vector<round_member> members;
        for (reply_prospects &reply : replies) {
            const token_id prompt = 300;
            reply.begin(&prompt, 1, {0, 0, 1}, known.unshared());
            members.push_back({&reply, 1000});
        }
        constexpr int rounds = 1000;
        std::map<int32_t, int> uses;
        double ms = 0;
        mean_columns = 0;
        for (int round = 0; round < rounds; round++) {
            const round_plan plan = fixed ? fixed_round(members, limits, *fixed) : plan_round(members, limits, costs);
            check(plan);
            for (size_t i = 0; i < replies.size(); i++) {
                token_list chained, chosen = {token_id(300 + random() % 3000)};
                for (bool is_right = true; plan.lengths[i] > 0 && chained.size() < size_t(plan.steps);) {
                    is_right = is_right && std::bernoulli_distribution(chances[i])(random);
                    chained.push_back(is_right ? chosen.back() : 0);
                    if (is_right && chosen.size() <= size_t(plan.lengths[i])) {
                        chosen.push_back(token_id(300 + random() % 3000));
                    }
                }
                replies[i].compose(chained, std::min<int32_t>(plan.lengths[i], chained.size()), false);
                replies[i].follow(chosen.data(), chosen.data() + chosen.size(), counts);
            }
            // A new shape is slow at first, the clock is noisy, and now and then something else takes the card.
            const double chain_ms = plan.steps * card.step, pass_ms = card.pass(plan.columns());
            const double delay = uses[plan.columns()]++ < 2 || random() % 50 == 0 ? 20 : random() % 100 * 0.001;
            const bool is_timed = plan.steps > 0 && costs.wants_chain_timed(plan.kind, plan.steps);
            costs.note(plan.kind, plan.columns(), plan.steps, chain_ms + pass_ms + delay,
                       is_timed ? std::optional(chain_ms) : std::nullopt);
            ms += chain_ms + pass_ms;
            mean_columns += double(plan.columns()) / rounds;
        }
        return counts.tokens / ms;
    }

    void check(const round_plan &plan) const {
        const auto [shortest, longest] = std::minmax_element(plan.lengths.begin(), plan.lengths.end());
        require(*shortest >= 0 && *longest <= limits.longest, "the user's length is the ceiling", seed);
        require(*longest == 0 || *shortest >= limits.shortest, "and the user's least holds", seed);
        require(limits.is_bundled || *shortest == *longest, "without bundles the lengths are equal", seed);
        require(plan.columns() <= limits.columns && plan.steps <= limits.most_steps, "the round fits", seed);
        require(limits.may_copy || *longest <= plan.steps, "without copies every draft is a step", seed);
    }
};

const cost_table steep = cost_table::parse("1=4,16=7,64=17,step=0.25"), flat = cost_table::parse("1=8,64=9,step=0.25");

void check_plans(rewriter &forms, unsigned seed) {
    std::mt19937 random(seed);
    std::vector<double> chances(1 + random() % 8);
    for (double &chance : chances) {
        chance = seed % 4 == 0 ? 0 : random() % 95 / 100.0;
    }
    const int32_t longest = 2 + random() % 14;
    const round_limits limits = {seed % 5 == 1 ? 2 : 0, longest,          longest, int32_t(32 + random() % 33),
                                 random() % 4 > 0,      random() % 2 > 0, false};
    simulation work = {forms, chances, limits, steep, seed % 3 > 0, seed};
    const double planned = work.rate(std::nullopt), none = work.rate(0);
    require(planned >= 0.98 * none, "drafting never costs over 2%", seed);
    for (const int32_t steps : {2, 3, 5}) {
        const double fixed = work.rate(steps);
        require(planned >= 0.93 * fixed, "no fixed length is much better", seed);
        require(seed % 4 != 0 || fixed < 0.98 * none, "and a fixed length fails that where nothing is accepted", seed);
    }
}

void check_cards(rewriter &forms, unsigned seed) {
    for (const bool measures : {false, true}) {
        simulation narrow = {forms, {0.7}, {0, 31, 31, 64, true, true, false}, steep, measures, seed}, wide = narrow;
        wide.card = flat;
        narrow.rate(std::nullopt), wide.rate(std::nullopt);
        require(wide.mean_columns > narrow.mean_columns + 1, "a card on which columns are cheap gets more", seed);
    }
}

void check_memory(unsigned seed) {
    std::mt19937 random(seed);
    experiences known;
    for (int reply = 0; reply < 60; reply++) {
        const token_id instructions = token_id(random() % (1 + seed % 12));
        const token_list tokens(random() % 20000, 7);
        const auto own = known.with(&instructions, 1);
        own->add_reply(tokens.data(), tokens.data() + tokens.size());
        require(own->replies().size() <= experience::most_tokens, "a set of replies is bounded", seed);
        require(known.tokens() <= experiences::most_kept * experience::most_tokens, "and so are the sets", seed);
    }
}

} // namespace

int main(int, char **arguments) {
    llama_model_params only_vocabulary = llama_model_default_params();
    only_vocabulary.vocab_only = true;
    llama_model *model = llama_model_load_from_file(arguments[1], only_vocabulary);
    rewriter forms(llama_model_get_vocab(model));
    for (unsigned seed = 0; seed < 60; seed++) {
        check_index(seed);
        check_plans(forms, seed);
        check_cards(forms, seed);
        check_memory(seed);
    }
    llama_model_free(model);
}
