// Replays replies through the engine's drafting code, with a stand-in for the MTP head, and counts the model's passes.
//
//   replay VOCABULARY COSTS LONGEST SEED < TURNS
//
// A line of the input is a turn: whether a server has just started, the ends of the prompt's three parts, the prompt's
// tokens, the reply's length, and for each of its tokens the id and the chance that a draft step gets it right.
// A line of the output has that turn's passes, milliseconds, columns and draft steps. Then follow the passes,
// milliseconds and changes of width of the plain rule, which is three draft steps and a copy after eight equal tokens.
#include "ambient/draft/planner.h"

#include <iostream>
#include <random>

namespace {

using namespace ambient;

struct turn {
    bool starts_server;
    prompt_parts parts;
    token_list text;            // the prompt and the reply
    std::vector<bool> is_known; // to the drafter, for each of those
};

// Its luck belongs to a token, so both rules meet the same.
bool read_turn(turn &next, std::mt19937 &random) {
    std::cin >> next.starts_server >> next.parts.instructions >> next.parts.before_last_message >> next.parts.all;
    next.text.resize(std::cin ? next.parts.all : 0);
    next.is_known.assign(next.text.size(), false);
    for (token_id &token : next.text) {
        std::cin >> token;
    }
    size_t length = 0;
    for (std::cin >> length; length > 0; length--) {
        double chance;
        std::cin >> next.text.emplace_back() >> chance;
        next.is_known.push_back(std::bernoulli_distribution(chance)(random));
    }
    return bool(std::cin);
}

// Where a real head errs, it often errs as a copy would, so no disagreement gives the error away.
token_list chain(const turn &given, size_t done, int32_t steps, const text_sources *sources) {
    token_list drafts;
    reply_end end = sources ? sources->end() : reply_end();
    bool is_right = true;
    for (size_t at = done; drafts.size() < size_t(steps); at++) {
        is_right = is_right && at < given.text.size() && given.is_known[at];
        const copy_guess guessed = sources ? sources->guess(end) : copy_guess();
        const token_id copy = guessed.token;
        const bool copy_errs = copy != no_token && (at >= given.text.size() || copy != given.text[at]);
        drafts.push_back(is_right ? given.text[at] : copy_errs ? copy : 0);
        if (sources) {
            sources->extend(end, drafts.back(), guessed);
        }
    }
    return drafts;
}

size_t after_verifying(const turn &given, size_t done, const token_list &drafts) {
    return std::mismatch(given.text.begin() + done, given.text.end() - 1, drafts.begin(), drafts.end()).first -
           given.text.begin() + 1;
}

void replay_plain_rule(const turn &given, const cost_table &costs) {
    constexpr int32_t steps = 3;
    constexpr size_t key = 8, longest = 15;
    double ms = 0;
    size_t passes = 0, changes = 0, last_length = steps;
    for (size_t done = given.parts.all + 1; done < given.text.size(); passes++) {
        token_list drafts = chain(given, done, steps, nullptr);
        token_list end(given.text.begin() + (done - (key - steps)), given.text.begin() + done);
        end.insert(end.end(), drafts.begin(), drafts.end());
        const auto context_end = given.text.begin() + (done - 1);
        const auto found =
            std::search(std::make_reverse_iterator(context_end), given.text.rend(), end.rbegin(), end.rend());
        if (found != given.text.rend()) {
            drafts.insert(drafts.end(), found.base(),
                          found.base() + std::min<size_t>(longest - steps, context_end - found.base()));
        }
        ms += costs.pass(int32_t(drafts.size()) + 1) + steps * costs.step;
        changes += drafts.size() != last_length;
        last_length = drafts.size();
        done = after_verifying(given, done, drafts);
    }
    std::cout << passes << ' ' << ms << ' ' << changes;
}

struct server {
    explicit server(rewriter &forms) : reply(forms) {}

    experiences known;
    reply_prospects reply;
};

// The prompt's pass yields the first token.
void replay_engine(const turn &given, server &state, const cost_table &table, int32_t longest) {
    round_costs costs(table);
    const round_limits limits = {0, longest, longest, longest + 1, true, true, false};
    const token_id *text = given.text.data();
    draft_counts counts;
    state.reply.begin(text, given.parts.all + 1, given.parts, state.known.with(text, given.parts.instructions));
    double ms = 0;
    int64_t columns = 0, steps = 0;
    for (size_t done = given.parts.all + 1, end; done < given.text.size(); done = end) {
        const round_plan plan = plan_round({{&state.reply, longest}}, limits, costs);
        const token_list chained = chain(given, done, plan.steps, &state.reply.sources);
        end = after_verifying(given, done, state.reply.compose(chained, plan.lengths[0], true));
        state.reply.follow(text + done, text + end, counts);
        ms += table.pass(plan.columns()) + plan.steps * table.step;
        columns += plan.columns();
        steps += plan.steps;
    }
    state.reply.sources.finish();
    std::cout << counts.passes << ' ' << ms << ' ' << columns << ' ' << steps << ' ';
}

} // namespace

int main(int count, char **arguments) {
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_model_params only_vocabulary = llama_model_default_params();
    only_vocabulary.vocab_only = true;
    llama_model *model = count == 5 ? llama_model_load_from_file(arguments[1], only_vocabulary) : nullptr;
    if (!model) {
        std::cerr << "usage: replay VOCABULARY COSTS LONGEST SEED < TURNS\n";
        return 1;
    }
    rewriter forms(llama_model_get_vocab(model));
    const cost_table costs = cost_table::parse(arguments[2]);
    std::mt19937 random(std::stoul(arguments[4]));
    std::optional<server> state;
    std::ios::sync_with_stdio(false);
    for (turn next; read_turn(next, random);) {
        if (next.starts_server) {
            state.emplace(forms);
        }
        replay_engine(next, state.value(), costs, std::min(std::stoi(arguments[3]), longest_draft));
        replay_plain_rule(next, costs);
        std::cout << '\n';
    }
    llama_model_free(model);
}
