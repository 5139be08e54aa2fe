// What the server calls as it loads and decodes. A template, because the slot's type is private to server-context.cpp.
#pragma once

#include "ambient/cache/checkpoints.h"
#include "ambient/draft/drafter.h"
#include "ambient/server/report.h"
#include "ambient/server/schedule.h"
#include "ambient/server/verifier.h"
#include "ambient/text/shortlist.h"
#include "sampling.h"
#include "server-queue.h"

#include <algorithm>

namespace ambient {

// A member of the server.
template <typename Slot> class server_steps {
  public:
    // `drafting` is null without a drafter, or if its set-up failed.
    void loaded(llama_context *model, llama_context *drafting, const common_params &params, bool has_projector) {
        served = {model, drafting, drafting && uses(params, COMMON_SPECULATIVE_TYPE_DRAFT_MTP), has_projector};
        reported = publish_report(served);
    }

    // Before the drafts and the batch are made.
    void start(std::vector<Slot> &slots, server_queue &queue) {
        const auto count = [&](auto is_counted) { return std::count_if(slots.begin(), slots.end(), is_counted); };
        std::for_each(slots.begin(), slots.end(), drop_leftovers);
        admit_prompts(slots);
        only_generates = admitted.empty();
        queue.ambient_hand_offs.plan(only_generates);
        if (const auto &sifting = state_of(served.model)->sifting) {
            sifting->is_wanted = only_generates && count([](const Slot &slot) {
                                                       return generates(slot) && !takes_sifted_rows(slot);
                                                   }) == 0;
        }
        if (drafter *ours = drafter::of(served.model)) {
            ours->start_round(int32_t(count(generates)), only_generates);
        }
    }

    // Whether the slot's prompt, if it has one, is read in this step.
    bool admits(const Slot &slot) const { return std::count(admitted.begin(), admitted.end(), slot.id) > 0; }

    // Whether a prompt that has added so many tokens to the batch has had its share.
    bool ends_slice(int64_t tokens) const { return tokens >= slice; }

    // After the model and the drafter have seen a batch.
    void decoded(std::vector<Slot> &slots, const common_params &params, const llama_batch &batch) {
        for (Slot &slot : slots) {
            take_handed_drafts(slot, batch);
            slot.ambient_checkpoints.collect(served.model, served.drafts_with_mtp, params, slot.id, slot.prompt, batch);
        }
        // A round changes no memory, but the first of its shape may meet an obstacle.
        if (!only_generates || findings_version(served) != reported) {
            reported = publish_report(served);
        }
    }

  private:
    served_contexts served = {};
    unsigned reported = 0;
    bool only_generates = false;
    schedule turns;
    std::vector<int32_t> admitted;
    int64_t slice = INT64_MAX;

    static bool generates(const Slot &slot) { return slot.state == decltype(slot.state)::SLOT_STATE_GENERATING; }

    static void drop_leftovers(Slot &slot) {
        using state = decltype(slot.state);
        if (slot.state != state::SLOT_STATE_PROCESSING_PROMPT) {
            slot.ambient_checkpoints.drop_places();
        }
        // A further choice will get a copy of its prompt. Until then its old tokens would only fill a unified cache.
        if (slot.state == state::SLOT_STATE_WAIT_OTHER && slot.prompt.n_tokens() > 0 && enabled(feature::schedule)) {
            slot.prompt_clear();
        }
    }

    void admit_prompts(const std::vector<Slot> &slots) {
        std::vector<schedule::prompt> prompts;
        std::optional<int64_t> youngest_reply;
        admitted.clear();
        for (const Slot &slot : slots) {
            using state = decltype(slot.state);
            if (slot.state == state::SLOT_STATE_STARTED) {
                const int64_t cached =
                    slot.task->params.cache_prompt ? slot.prompt.tokens.get_common_prefix(slot.task->tokens) : 0;
                prompts.push_back({slot.id, 0, slot.task->n_tokens() - cached});
            } else if (slot.state == state::SLOT_STATE_PROCESSING_PROMPT) {
                prompts.push_back(
                    {slot.id, int64_t(slot.stats.n_prompt_processed), slot.task->n_tokens() - slot.prompt.n_tokens()});
            } else if (generates(slot)) {
                youngest_reply = std::min<int64_t>(youngest_reply.value_or(INT64_MAX), slot.stats.n_gen);
            }
        }
        // With one slot nobody could go first, and whole batches keep the card busier.
        if (slots.size() > 1 && enabled(feature::schedule)) {
            slice = llama_n_ubatch(served.model);
            admitted = turns.admit(prompts, youngest_reply, slice);
        } else {
            for (const schedule::prompt &each : prompts) {
                admitted.push_back(each.slot);
            }
        }
    }

    // Probabilities are computed from the whole row, and not through the sampler.
    static bool takes_sifted_rows(const Slot &slot) {
        const common_params_sampling &sampling = slot.task->params.sampling;
        const size_t length = shortlist_length(sampling, llama_model_get_vocab(llama_get_model(slot.ctx_tgt)));
        return sampling.n_probs == 0 && length > 0 && length <= longest_sifted_shortlist;
    }

    // The drafter has put their ids into the batch; the slot still holds the placeholders.
    void take_handed_drafts(Slot &slot, const llama_batch &batch) const {
        const drafter *ours = drafter::of(served.model);
        auto &drafts = slot.spec_draft;
        if (ours && ours->was_handed(slot.id) && !slot.spec_i_batch.empty()) {
            std::copy_n(batch.token + slot.spec_i_batch[1], drafts.size(), drafts.begin());
            slot.prompt.tokens.keep_first(slot.prompt.n_tokens() - drafts.size());
            slot.prompt.tokens.insert(drafts);
        }
    }
};

// Whether a prompt's last token has been decoded. It may not have been when a full cache halves the batch.
template <typename Slot> bool has_logits(const Slot &slot, int32_t first_row, const llama_batch &part) {
    return slot.i_batch < first_row + part.n_tokens;
}

// Only native and verbose replies show the prompt.
inline std::string prompt_for_reply(const server_task &task, const llama_context *context) {
    const bool is_shown = task.params.res_type == TASK_RESPONSE_TYPE_NONE || task.params.verbose;
    return is_shown || !enabled(feature::detokenise) ? task.tokens.detokenize(context, true) : "";
}

} // namespace ambient
