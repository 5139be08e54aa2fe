// Takes a slot's drafts one at a time, each as a token without drafts would be taken. Upstream accepts them all first,
// so it reports no probabilities, ends early at the context's end, and caches tokens past a stop.
#pragma once

#include "ambient/core/switches.h"
#include "ambient/tree/server.h"
#include "sampling.h"
#include "server-task.h"
#include "speculative.h"

#include <utility>

namespace ambient {

// A friend of the server. Templates, because its types are private to server-context.cpp.
struct verifier {
    // False where rejected drafts cannot be rolled back in place, or were sampled. Those are left to upstream.
    template <typename Server, typename Slot, typename Shows>
    static bool run(Server &server, Slot &slot, Shows shows_special) {
        const common_context_seq_rm_type rollback = server.ctx_tgt_seq_rm_type;
        const bool in_place =
            rollback == COMMON_CONTEXT_SEQ_RM_TYPE_PART ||
            (rollback == COMMON_CONTEXT_SEQ_RM_TYPE_RS && slot.spec_draft.size() <= llama_n_rs_seq(slot.ctx_tgt));
        if (!enabled(feature::verify) || !in_place || slot.spec_is_replay || has_sampled_drafts(slot)) {
            return false;
        }
        const llama_tokens drafts = std::exchange(slot.spec_draft, {});
        const std::vector<int32_t> rows = std::exchange(slot.spec_i_batch, {});
        slot.prompt.tokens.keep_first(slot.prompt.n_tokens() - drafts.size());
        size_t accepted = 0;
        bool goes_on;
        while ((goes_on = take_token(server, slot, rows[accepted], shows_special)) && accepted < drafts.size() &&
               slot.sampled == drafts[accepted]) {
            slot.prompt.tokens.push_back(drafts[accepted++]);
        }
        slot.mem.seq_rm(slot.id, slot.prompt.tokens.pos_next(), -1);
        common_speculative_accept(slot.spec, slot.id, uint16_t(accepted));
        count(slot, accepted, common_speculative_n_max(&server.params_base.speculative));
        if (goes_on) {
            slot.print_timings_tg();
        } else {
            slot.print_timings();
            server.send_final_response(slot);
            slot.release();
        }
        return true;
    }

  private:
    // False if the reply ends with it.
    template <typename Server, typename Slot, typename Shows>
    static bool take_token(Server &server, Slot &slot, int32_t row, Shows shows_special) {
        completion_token_output token;
        token.tok = common_sampler_sample(slot.smpl.get(), slot.ctx_tgt, row);
        token.text_to_send = common_token_to_piece(slot.ctx_tgt, token.tok, shows_special(slot, token.tok));
        token.prob = 1.0f;
        common_sampler_accept(slot.smpl.get(), token.tok, true);
        slot.stats.n_gen++;
        slot.stats.update_gen_last();
        if (const auto &asked = slot.task->params; asked.sampling.n_probs > 0) {
            server.populate_token_probs(slot, token, asked.post_sampling_probs, server.params_base.special, row);
        }
        return server.process_token(token, slot);
    }

    template <typename Slot> static void count(Slot &slot, size_t accepted, size_t longest) {
        slot.stats.n_draft_accepted += accepted;
        slot.stats.n_draft_verif_steps++;
        slot.n_accepted_per_pos.resize(longest);
        for (size_t i = 0; i < std::min(accepted, longest); i++) {
            slot.n_accepted_per_pos[i]++;
        }
    }
};

} // namespace ambient
