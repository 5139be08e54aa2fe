#include "ambient/draft/drafter.h"

#include "ambient/core/options.h"
#include "ambient/state/bundle.h"
#include "ambient/state/snapshots.h"
#include "llama-context.h"
#include "llama-ext.h"

namespace ambient {
namespace {

bool bundles(const llama_context *context) { return can_bundle(context->get_model(), context->get_cparams()); }

// With the next token's, these fill the products' tiles of eight columns.
constexpr int32_t windows[] = {7, 15, 31};

// Only the engine's own memory cuts a batch into bundles.
bool bundles_runs(const llama_context *target) { return takes_snapshots(target) && bundles(target); }

} // namespace

round_limits limits_of(const llama_context *target, int32_t shortest, int32_t longest) {
    const int32_t columns = std::min(llama_n_ubatch(target), llama_n_batch(target));
    const bool is_bundled = bundles_runs(target) && longest < narrow_columns;
    return {shortest,
            longest,
            longest,
            is_bundled ? std::min(columns, invariant_columns) : columns,
            is_bundled,
            /*may_copy*/ false,
            /*drafts_a_block*/ true};
}

std::unique_ptr<drafter> drafter::create(const draft_settings &settings) {
    return pair_contexts(settings) ? std::make_unique<drafter>(settings) : nullptr;
}

drafter::drafter(const draft_settings &settings)
    : target(settings.target), context(settings.drafter), fewest_steps(settings.fewest_steps),
      usual_steps(settings.steps), width(llama_model_n_embd_out(llama_get_model(target))), tails(settings.sequences),
      drafts(context, longest_drafts() * most_drafting), vocabulary(target, context) {
    pin_embeddings(settings);
    state_of(target)->round = state_of(context)->round = this;
    llama_set_embeddings_nextn(target, true, /*masked*/ false);
}

drafter::~drafter() {
    for (llama_context *each : {target, context}) {
        llama_synchronize(each);
        state_of(each)->round = nullptr;
        state_of(each)->embedding = nullptr;
        state_of(each)->kept.clear();
    }
}

// The journal is deeper than the usual steps by the further drafts that were asked for.
int32_t drafter::longest_drafts() const { return std::max<int32_t>(usual_steps, llama_n_rs_seq(target)); }

round_limits drafter::limits() const {
    round_limits own = limits_of(target, fewest_steps, longest_drafts());
    own.most_steps = std::min(own.longest, (int32_t(llama_n_ubatch(context)) - 1) / 2);
    own.may_copy = enabled(feature::draft_copy) && own.longest > usual_steps;
    own.drafts_a_block = false;
    return own;
}

void drafter::start_round(draft_rounds &planned_rounds, int32_t generating, bool only_generates) {
    drafts.forget();
    rounds = &planned_rounds;
    // A unified cache that is full has the server decode a batch in parts.
    may_promise = only_generates && (generating == 1 || bundles_runs(target)) && state_of(target)->embedding;
}

bool drafter::chains_at_once(const std::vector<planned> &all) const {
    return bundles(context) && all.size() * (1 + rounds->steps()) <= llama_n_ubatch(context) &&
           std::all_of(all.begin(), all.end(),
                       [&](const planned &each) { return cells_in_order(drafter_cache(), each.sequence) >= 0; });
}

void drafter::draft(const std::vector<request> &requests) {
    std::vector<planned> all;
    for (const request &each : requests) {
        const int32_t length = rounds ? rounds->length_of(each.sequence) : 0;
        if (length > 0 && rounds->steps() == 0) {
            *each.drafts = rounds->compose(each.sequence, {});
        } else if (length > 0) {
            // After an image, positions lag behind token counts.
            all.push_back({each, llama_memory_seq_pos_max(llama_get_memory(target), each.sequence) + 1, length});
        }
    }
    const bool is_bundle = !all.empty() && chains_at_once(all);
    const int32_t at_once = is_bundle ? int32_t(all.size()) : 1;
    for (auto first = all.begin(); first != all.end(); first += at_once) {
        if (!chain({first, first + at_once}, is_bundle)) {
            continue;
        }
        for (int32_t column = 0; column < at_once; column++) {
            const planned &each = first[column];
            if (may_promise && size_t(at_once) == all.size()) {
                *each.drafts = drafts.promise({each.sequence, each.position + 1, each.length, column, at_once});
                continue;
            }
            for (int32_t step = 0; step < each.length; step++) {
                each.drafts->push_back(drafts.receive()[step * at_once + column]);
            }
        }
    }
}

// The first that holds every sequence's waiting rows, or the largest that fits a micro-batch.
int32_t drafter::window_for(const std::vector<planned> &all) const {
    const int32_t room = int32_t(llama_n_ubatch(context) / all.size()) - rounds->steps();
    const auto holds_all = [&](int32_t window) {
        return std::all_of(all.begin(), all.end(),
                           [&](const planned &each) { return waiting_rows(each.sequence, each.position) <= window; });
    };
    const auto found = std::find_if(std::begin(windows), std::end(windows), holds_all);
    return std::min(found == std::end(windows) ? windows[0] : *found, room);
}

// Starts the drafter on them.
bool drafter::chain(const std::vector<planned> &all, bool is_bundle) {
    const chain_shape chained = {rounds->steps(), int32_t(all.size())};
    const int32_t window = window_for(all);
    for (const planned &each : all) {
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
        drafts.send([this, all](auto &ids, bool is_awaited) { compose(all, ids, is_awaited); },
                    rounds->composes_first());
        vocabulary.fetch(drafts.stream());
    }
    return has_started;
}

void drafter::compose(const std::vector<planned> &all, std::vector<llama_token> &ids, bool is_awaited) const {
    if (is_awaited) {
        rounds->note_chain_end();
    }
    for (size_t column = 0; column < all.size(); column++) {
        token_list chained;
        for (int32_t step = 0; step < rounds->steps(); step++) {
            chained.push_back(ids[step * all.size() + column]);
        }
        const token_list composed = rounds->compose(all[column].sequence, chained);
        for (size_t step = 0; step < composed.size(); step++) {
            ids[step * all.size() + column] = composed[step];
        }
    }
}

} // namespace ambient
