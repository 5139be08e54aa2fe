// What the server calls as it loads and decodes. A template, because the slot's type is private to server-context.cpp.
#pragma once

#include "ambient/cache/checkpoints.h"
#include "ambient/draft/drafter.h"
#include "ambient/server/report.h"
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
    template <typename State> void start(const std::vector<Slot> &slots, State generating, server_queue &queue) {
        const auto count = [&](auto is_counted) { return std::count_if(slots.begin(), slots.end(), is_counted); };
        const auto working = count([](const Slot &slot) { return slot.is_processing(); });
        only_generates = working == count([&](const Slot &slot) { return slot.state == generating; });
        queue.ambient_hand_offs.plan(only_generates);
        if (const auto &sifting = state_of(served.model)->sifting) {
            sifting->is_wanted = only_generates && working == count([](const Slot &slot) {
                                                       return slot.is_processing() && takes_sifted_rows(slot);
                                                   });
        }
        // With one slot at work, the coming batch holds only its last token and its drafts.
        if (drafter *ours = drafter::of(served.model)) {
            ours->start_round(working == 1);
        }
    }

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
        if (ours && ours->was_handed(slot.id) && size_t(batch.n_tokens) == drafts.size() + 1) {
            drafts.assign(batch.token + 1, batch.token + batch.n_tokens);
            slot.prompt.tokens.keep_first(slot.prompt.n_tokens() - drafts.size());
            slot.prompt.tokens.insert(drafts);
        }
    }
};

// A copy to return to if rejected drafts have to be decoded again; null where they are rolled back in place.
inline common_sampler *sampler_to_return_to(common_sampler *sampler, const llama_context *context,
                                            common_context_seq_rm_type rollback, size_t drafts) {
    const bool in_place = rollback == COMMON_CONTEXT_SEQ_RM_TYPE_RS && drafts <= llama_n_rs_seq(context);
    return in_place && enabled(feature::sampling) ? nullptr : common_sampler_clone(sampler);
}

// Only native and verbose replies show the prompt.
inline std::string prompt_for_reply(const server_task &task, const llama_context *context) {
    const bool is_shown = task.params.res_type == TASK_RESPONSE_TYPE_NONE || task.params.verbose;
    return is_shown || !enabled(feature::detokenise) ? task.tokens.detokenize(context, true) : "";
}

} // namespace ambient
