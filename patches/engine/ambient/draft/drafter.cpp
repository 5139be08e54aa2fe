#include "ambient/draft/drafter.h"

#include "ambient/core/options.h"
#include "ambient/draft/copy.h"
#include "ambient/state/bundle.h"
#include "ambient/state/snapshots.h"
#include "llama-context.h"
#include "llama-ext.h"

namespace ambient {
namespace {

bool bundles(const llama_context *context) { return can_bundle(context->get_model(), context->get_cparams()); }

// Only the engine's own memory cuts a batch into bundles.
bool bundles_runs(const llama_context *target) { return takes_snapshots(target) && bundles(target); }

} // namespace

std::unique_ptr<drafter> drafter::create(const draft_settings &settings) {
    return pair_contexts(settings) ? std::make_unique<drafter>(settings) : nullptr;
}

drafter::drafter(const draft_settings &settings)
    : target(settings.target), context(settings.drafter), fewest_steps(settings.fewest_steps), steps(settings.steps),
      window(steps + 1), width(llama_model_n_embd_out(llama_get_model(target))), tails(settings.sequences),
      drafts(context, steps * draft_lengths::most_drafting), vocabulary(target, context), lengths(settings.sequences),
      verified(settings.sequences) {
    pin_embeddings(settings);
    state_of(target)->round = state_of(context)->round = this;
    llama_set_embeddings_nextn(target, true, /*masked*/ false);
}

drafter::~drafter() {
    for (llama_context *each : {target, context}) {
        llama_synchronize(each);
        state_of(each)->round = nullptr;
        state_of(each)->embedding = nullptr;
    }
}

void drafter::start_round(int32_t count, bool only_generates) {
    drafts.forget();
    generating = count;
    // A unified cache that is full has the server decode a batch in parts.
    may_promise = only_generates && (count == 1 || bundles_runs(target)) && state_of(target)->embedding;
}

round_limits drafter::limits_for(const std::vector<request> &requests) const {
    const int32_t count = int32_t(requests.size()), others = std::max(generating - count, 0);
    const bool is_bundled = bundles_runs(target) && steps < narrow_columns;
    const int32_t tokens = std::min(llama_n_ubatch(target), llama_n_batch(target));
    const bool chains_at_once =
        bundles(context) &&
        std::min(count, draft_lengths::most_drafting) * (window + steps) <= int32_t(llama_n_ubatch(context)) &&
        std::all_of(requests.begin(), requests.end(),
                    [&](const request &each) { return cells_in_order(drafter_cache(), each.sequence) >= 0; });
    return {fewest_steps, steps,      is_bundled ? std::min(tokens, invariant_columns) : tokens,
            others,       is_bundled, chains_at_once};
}

void drafter::draft(const std::vector<request> &requests) {
    if (requests.empty()) {
        return;
    }
    const round_limits limits = limits_for(requests);
    std::vector<int32_t> sequences;
    for (const request &each : requests) {
        sequences.push_back(each.sequence);
    }
    const auto plan = enabled(feature::draft_length) ? lengths.choose(sequences, limits)
                                                     : draft_lengths::longest(requests.size(), limits);
    int32_t spare_tokens = limits.tokens - limits.others - int32_t(requests.size());
    std::vector<planned> all;
    for (size_t i = 0; i < requests.size(); i++) {
        // After an image, positions lag behind token counts.
        const planned each = {requests[i], llama_memory_seq_pos_max(llama_get_memory(target), sequences[i]) + 1,
                              plan[i]};
        verified[each.sequence] = each.most > 0 ? std::min(each.length, each.most) : each.length;
        spare_tokens -= each.length;
        if (each.length > 0) {
            all.push_back(each);
        }
    }
    // Copies make the lengths unequal.
    if (!limits.is_bundled && generating > 1) {
        spare_tokens = 0;
    }
    const size_t at_once = limits.chains_at_once ? all.size() : 1;
    for (size_t first = 0; first < all.size(); first += at_once) {
        const std::vector<planned> some(all.begin() + first, all.begin() + first + at_once);
        if (chain(some, limits.chains_at_once) && !(some.size() == all.size() && promise(some, spare_tokens))) {
            deliver(some, spare_tokens);
        }
    }
}

// Starts the drafter on them.
bool drafter::chain(const std::vector<planned> &all, bool is_bundle) {
    chain_shape chained = {0, int32_t(all.size())};
    for (const planned &each : all) {
        chained.steps = std::max(chained.steps, each.length);
        if (const int32_t waiting = waiting_rows(each.sequence, each.position); waiting > window) {
            add_tail(each.sequence, waiting, each.last, each.position);
            if (!decode({})) {
                return false;
            }
        }
    }
    std::vector<entry> firsts;
    for (const planned &each : all) {
        firsts.push_back(add_tail(each.sequence, window, each.last, each.position));
    }
    batch.insert(batch.end(), firsts.begin(), firsts.end());
    for (int32_t step = 1; step < chained.steps; step++) {
        for (const planned &each : all) {
            batch.push_back({each.sequence, each.position + step, 0, nullptr});
        }
    }
    const bool has_started = is_bundle ? decode_bundle(chained) : decode(chained);
    if (has_started) {
        drafts.send();
    }
    return has_started;
}

size_t drafter::most_with_copies(const planned &each, int32_t spare_tokens) const {
    const int32_t most = std::min<int32_t>(llama_n_rs_seq(target), each.length + spare_tokens);
    return enabled(feature::draft_copy) && options().copied_drafts > 0 ? most : 0;
}

// Leaves the drafts on the card, unless a copy could follow some: that needs their ids.
bool drafter::promise(const std::vector<planned> &all, int32_t spare_tokens) {
    const auto could_copy = [&](const planned &each) {
        return may_copy(each.length, *each.text, each.last, most_with_copies(each, spare_tokens));
    };
    if (!may_promise || std::any_of(all.begin(), all.end(), could_copy)) {
        return false;
    }
    for (int32_t column = 0, count = int32_t(all.size()); column < count; column++) {
        const planned &each = all[column];
        *each.drafts = drafts.promise({each.sequence, each.position + 1, each.length, column, count});
    }
    return true;
}

void drafter::deliver(const std::vector<planned> &all, int32_t &spare_tokens) {
    const std::vector<llama_token> ids = drafts.receive();
    for (size_t column = 0; column < all.size(); column++) {
        const planned &each = all[column];
        for (int32_t step = 0; step < each.length; step++) {
            each.drafts->push_back(ids[step * all.size() + column]);
        }
        extend_by_copying(*each.drafts, *each.text, each.last, most_with_copies(each, spare_tokens),
                          llama_model_get_vocab(llama_get_model(target)));
        spare_tokens -= int32_t(each.drafts->size()) - each.length;
    }
}

} // namespace ambient
