#include "ambient/cache/checkpoints.h"

#include "ambient/draft/hidden-row.h"
#include "ambient/ops/process.h"
#include "ambient/ops/switches.h"
#include "src/llama-ext.h"

#include <algorithm>

namespace ambient {
namespace {

// The first user messages end the parts that rarely change: instructions, examples, notes. Their checkpoints last.
constexpr int lasting_messages = 3;

// The others are those of the last request or two. With the lasting ones, two slots then fit the default pool.
constexpr size_t passing_checkpoints = 4;

// At least one token is always decoded, so an exact repeat needs a checkpoint short of the end.
constexpr int64_t end_margin = 4;

// A few lines of history, which two rooms will not share by chance.
constexpr int64_t telling_tokens = 128;

uint64_t now() {
    static uint64_t clock = 0;
    return ++clock;
}

bool is_managed(const llama_context *context) { return enabled(feature::checkpoints) && needs_checkpoints(context); }

// EAGLE3 has a state of its own, which can only be saved between batches.
bool snapshots_in_decode(const llama_context *context, const common_params &params) {
    return takes_snapshots(context) && !uses(params, COMMON_SPECULATIVE_TYPE_DRAFT_EAGLE3);
}

bool is_passing(const common_prompt_checkpoint &checkpoint) { return !checkpoint.ambient->lasting; }

// Passing ones go first, those of the oldest request. Otherwise the latest goes, since an earlier one fits more
// prompts.
void make_room(std::list<common_prompt_checkpoint> &checkpoints, size_t limit, bool for_lasting) {
    const auto is_more_expendable = [](const common_prompt_checkpoint &a, const common_prompt_checkpoint &b) {
        if (is_passing(a) != is_passing(b)) {
            return is_passing(a);
        }
        const bool by_age = is_passing(a) && a.ambient->last_use != b.ambient->last_use;
        return by_age ? a.ambient->last_use < b.ambient->last_use : a.n_tokens > b.n_tokens;
    };
    while (checkpoints.size() >= limit || size_t(std::count_if(checkpoints.begin(), checkpoints.end(), is_passing)) >=
                                              passing_checkpoints + for_lasting) {
        checkpoints.erase(std::min_element(checkpoints.begin(), checkpoints.end(), is_more_expendable));
    }
}

} // namespace

bool uses(const common_params &params, common_speculative_type type) {
    const auto &types = params.speculative.types;
    return std::find(types.begin(), types.end(), type) != types.end();
}

bool needs_checkpoints(const llama_context *context) {
    const llama_model *model = llama_get_model(context);
    return llama_model_is_hybrid(model) && llama_model_n_swa(model) == 0;
}

void checkpoint_keeper::start(int64_t common) {
    common_tokens = common;
    places.clear();
}

void checkpoint_keeper::restore(llama_context *context, llama_seq_id slot, const common_prompt_checkpoint &checkpoint) {
    statistics().hits++;
    if (checkpoint.ambient) {
        checkpoint.ambient->last_use = now();
        if (checkpoint.ambient->state) {
            restore_snapshot(context, slot, *checkpoint.ambient->state);
        }
    }
}

bool checkpoint_keeper::is_revised_by(const server_tokens &cached, const server_tokens &next) const {
    const int64_t common = int64_t(cached.get_common_prefix(next));
    const int64_t end = last_user_message - history_margin, first = end - telling_tokens;
    if (common < first_user_message || first < common || end > int64_t(cached.size())) {
        return false;
    }
    for (int64_t at = common; at + telling_tokens <= int64_t(next.size()); at++) {
        int64_t same = 0;
        while (same < telling_tokens && next[at + same] == cached[first + same] &&
               next[at + same] != LLAMA_TOKEN_NULL) {
            same++;
        }
        if (same == telling_tokens) {
            return true;
        }
    }
    return false;
}

void checkpoint_keeper::plan(const common_params &params, const server_prompt &cached, const server_task &task) {
    const uint64_t planned = now();
    std::map<int64_t, bool> lasts;
    int64_t last_lasting = 0, messages = 0;
    for (const common_chat_msg_span &span : task.params.message_spans.spans) {
        const int64_t start = int64_t(span.pos);
        if (span.role == COMMON_CHAT_ROLE_USER &&
            (messages++ < lasting_messages || start > last_lasting + params.checkpoint_min_step)) {
            lasts[last_lasting = start] = true;
            first_user_message = lasts.begin()->first;
        }
    }
    for (const int64_t tokens : {last_user_message - history_margin, last_user_message, task.n_tokens() - end_margin}) {
        lasts.emplace(tokens, false);
    }
    if (common_tokens > cached.n_tokens() + 2 * history_margin) {
        lasts.emplace(common_tokens, false);
    }
    // Upstream takes a checkpoint at position 0 to fit every prompt. A limit of one keeps the first.
    const int64_t after = std::max<int64_t>(cached.n_tokens(), 1);
    for (const auto &[tokens, lasting] : lasts) {
        const bool has_room = params.n_ctx_checkpoints > 1 || (cached.checkpoints.empty() && places.empty());
        if (tokens > after && tokens < task.n_tokens() && has_room) {
            places.push_back({tokens, lasting, planned});
        }
    }
}

common_prompt_checkpoint &checkpoint_keeper::add(const common_params &params, server_prompt &cached,
                                                 const place &where) {
    make_room(cached.checkpoints, params.n_ctx_checkpoints, where.lasting);
    common_prompt_checkpoint &added = cached.checkpoints.emplace_back();
    added.update_pos(where.tokens, where.position, where.position);
    added.ambient =
        std::make_shared<ambient_checkpoint>(ambient_checkpoint{where.request, where.lasting, where.planned});
    return added;
}

void checkpoint_keeper::prepare(llama_context *context, common_speculative *drafter, const common_params &params,
                                llama_seq_id slot, server_prompt &cached, const server_task &task, bool &wanted) {
    const int64_t done = cached.n_tokens();
    batch_end = -1;
    if (common_tokens >= 0) {
        statistics().reprocessed_tokens += std::max<int64_t>(common_tokens - done, 0);
        statistics().misses += common_tokens > 2 * history_margin && done == 0;
        last_user_message = task.params.message_spans.last_user_message_pos();
        if (is_managed(context)) {
            // Upstream keeps one that ends with the first token that differs.
            cached.checkpoints.remove_if([&](const auto &checkpoint) { return checkpoint.n_tokens > done; });
            if (wanted) {
                plan(params, cached, task);
            }
        }
        common_tokens = -1;
    }

    // Positions are known up to the next image, and the batch ends there too.
    int64_t text_end = done;
    while (!places.empty() && text_end < places.back().tokens && task.tokens[text_end] != LLAMA_TOKEN_NULL) {
        text_end++;
    }
    for (place &ahead : places) {
        if (ahead.tokens > done && ahead.tokens <= text_end && ahead.position < 0) {
            ahead.position = cached.tokens.pos_next() + llama_pos(ahead.tokens - done) - 1;
            if (snapshots_in_decode(context, params)) {
                ahead.request = request_snapshot(context, slot, ahead.position);
            }
        }
        // Other models get the same places by ending a batch at each.
        if (!ahead.request && ahead.position >= 0) {
            if (ahead.tokens == done) {
                common_prompt_checkpoint &added = add(params, cached, ahead);
                added.update_tgt(context, slot, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
                common_speculative_get_state(drafter, slot, added.data_spec);
            } else if (ahead.tokens > done && batch_end < 0) {
                batch_end = ahead.tokens;
            }
        }
    }
    places.erase(places.begin(),
                 std::find_if(places.begin(), places.end(), [&](const place &p) { return p.tokens > done; }));
    wanted = wanted && !is_managed(context);
}

void checkpoint_keeper::collect(llama_context *context, bool drafts_with_mtp, const common_params &params,
                                llama_seq_id slot, server_prompt &cached, const llama_batch &batch) {
    bool any = false;
    for (int32_t row = 0; row < batch.n_tokens && !places.empty(); row++) {
        const place &next = places.front();
        if (!next.request || batch.seq_id[row][0] != slot || batch.pos[row] != next.position) {
            continue;
        }
        if (is_taken(*next.request)) {
            common_prompt_checkpoint &added = add(params, cached, next);
            added.ambient_bytes = snapshot_bytes(context);
            if (drafts_with_mtp) {
                added.data_spec = save_hidden_row(next.position, llama_get_embeddings_nextn_ith(context, row),
                                                  llama_model_n_embd_out(llama_get_model(context)));
            }
        }
        places.erase(places.begin());
        any = true;
    }
    if (any) {
        settle_snapshots(context);
    }
}

} // namespace ambient
