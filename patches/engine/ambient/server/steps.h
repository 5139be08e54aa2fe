// What the server calls as it loads and decodes. A template, because the slot's type is private to server-context.cpp.
#pragma once

#include "ambient/cache/slots/keeper.h"
#include "ambient/server/adapter-turns.h"
#include "ambient/server/drafting.h"
#include "ambient/server/parking.h"
#include "ambient/server/report.h"
#include "ambient/server/requests/recording.h"
#include "ambient/server/samplers.h"
#include "ambient/server/schedule.h"
#include "ambient/server/verifier.h"
#include "ambient/text/marks.h"
#include "ambient/text/shortlist.h"
#include "sampling.h"
#include "server-queue.h"

#include <algorithm>

namespace ambient {

// A member of the server.
template <typename Slot> class server_steps {
  public:
    // The store of checkpoints takes the place of upstream's host cache.
    void loaded(std::vector<Slot> &slots, common_params &params, std::unique_ptr<server_prompt_cache> &host_cache) {
        const Slot &any = slots.front();
        served = {any.ctx_tgt, any.ctx_dft, any.ctx_dft && uses(params, COMMON_SPECULATIVE_TYPE_DRAFT_MTP),
                  checkpoint_obstacle(any.ctx_tgt, any.ctx_dft, params)};
        if (enabled(feature::checkpoints) && needs_checkpoints(served.model) &&
            served.checkpoint_obstacle == obstacle::none) {
            std::vector<slot_parts> parts;
            for (Slot &slot : slots) {
                parts.push_back({&slot.prompt, &slot.lora, &slot.task, &slot.t_last_used});
            }
            keeper = std::make_unique<slot_keeper>(served.model, served.drafter, any.spec, params, parts);
            host_cache.reset();
            params.cache_idle_slots = false;
            served.parking_obstacle = keeper->parking_obstacle();
            if (enabled(feature::parking) && served.parking_obstacle == obstacle::none) {
                lot.emplace(slots, *keeper);
            }
        }
        served.drafts_blocks = any.spec && served.drafter && drafts_whole_blocks(params);
        if (drafter *ours = drafter::of(served.model);
            ours || (enabled(feature::draft_block) && served.drafts_blocks)) {
            drafting.emplace(slots, ours, params);
        }
        may_mix_adapters = slots.size() > 1 && !params.lora_adapters.empty() && enabled(feature::schedule);
        const llama_vocab *vocabulary = llama_model_get_vocab(llama_get_model(served.model));
        learn_special_tokens(vocabulary);
        index_vocabulary(vocabulary);
        reported = publish_report(served);
    }

    // Before the contexts are freed, as the server sleeps or ends.
    void unloading() {
        drafting.reset();
        lot.reset();
        keeper.reset();
    }

    // The slot to use instead of `similar`, which is upstream's choice so far, or null to stay with that.
    Slot *choose_slot(std::vector<Slot> &slots, Slot *similar, const server_task &task) {
        // A request that names a busy slot, of several, has to wait. Upstream would first load its cached state under
        // the running one.
        if (similar && similar->is_processing() && (slots.size() > 1 || !lot)) {
            return similar;
        }
        Slot *room = lot ? lot->place_for(task) : nullptr;
        if (Slot *chosen = room ? room : similar; chosen && chosen->is_processing()) {
            return chosen;
        }
        if (!room && keeper && enabled(feature::rooms) && task.id_slot == -1) {
            const int32_t id = keeper->choose_slot(task);
            room = id < 0 ? nullptr : &slots[id];
        }
        if (const Slot *chosen = room ? room : similar; chosen && keeper) {
            keeper->clear_if_adapters_differ(chosen->id, task);
        }
        return room;
    }

    // The same, once upstream has made its choice.
    void reconsider(std::vector<Slot> &slots, Slot *&chosen, const server_task &task) {
        if (Slot *room = choose_slot(slots, chosen, task)) {
            chosen = room;
        }
    }

    // These come before upstream searches its slots, for a task whose client has left and for a reply to control.
    void cancel(int task_id) {
        if (lot) {
            lot->cancel(task_id);
        }
    }
    Slot *parked_reply(const std::string &id) { return lot ? lot->reply_named(id) : nullptr; }

    // No slot has a task. Each copy is a turn of the server's loop, so a request waits for one at most.
    void idle(server_queue &queue) {
        if (drafting) {
            drafting->settle(/*goes_on*/ false);
        }
        if (lot && !lot->is_empty()) {
            lot->resume_due(queue);
            return go_on(queue);
        }
        // A free slot calls one waiting task. If that one fails or hangs up, upstream calls no other.
        if (queue.queue_tasks_deferred_size() > 0) {
            queue.pop_deferred_task(-1);
        }
        if (keeper && keeper->copy_while_idle()) {
            go_on(queue);
        }
    }

    // These follow upstream's work for the routes under /slots, and return the bytes that they add to its part.
    size_t slot_saved(const Slot &slot, const std::string &path, size_t bytes) {
        return keeper ? keeper->save(slot.id, path, bytes) : 0;
    }
    size_t slot_restored(const Slot &slot, const std::string &path, size_t bytes, const slot_appendix &saved) {
        return keeper ? keeper->restore(slot.id, path, bytes, saved) : 0;
    }

    // These come before it. The first throws if the file is damaged.
    slot_appendix prepare_restore(const Slot &slot, const std::string &path) {
        return keeper ? keeper->prepare_restore(slot.id, path) : slot_appendix();
    }
    void erase_slot(const Slot &slot) {
        if (keeper) {
            keeper->erase(slot.id);
        }
        if (drafting) {
            drafting->erase(slot);
        }
    }

    // Whether upstream is to make the checkpoints that it wants.
    bool leaves_checkpoints(bool wanted) const { return wanted && !keeper; }

    // Before the drafts and the batch are made.
    void start(std::vector<Slot> &slots, server_queue &queue) {
        const auto count = [&](auto is_counted) {
            return std::count_if(slots.begin(), slots.end(),
                                 [&](const Slot &slot) { return is_counted(slot) && !rests(slot); });
        };
        if (drafting) {
            drafting->settle(/*goes_on*/ true);
        }
        if (lot) {
            lot->resume_due(queue);
        }
        for (Slot &slot : slots) {
            drop_leftovers(slot);
            if (slot.task && slot.task->ambient_ticket.request && !slot.stats.ambient_ticket.request) {
                note_seated(*slot.task, slot.stats);
            }
        }
        take_turns(slots);
        admit_prompts(slots);
        only_generates = admitted.empty();
        if (keeper) {
            use_store(slots);
        }
        queue.ambient_hand_offs.plan(only_generates);
        if (const auto &sifting = state_of(served.model)->sifting) {
            sifting->is_wanted = only_generates && count([](const Slot &slot) {
                                                       return generates(slot) && !takes_sifted_rows(slot);
                                                   }) == 0;
        }
        if (drafting) {
            drafting->plan(only_generates, [&](const Slot &slot) { return !rests(slot); });
        }
    }

    int32_t most_drafts(const Slot &slot) const {
        return drafting ? drafting->most_drafts(slot) : slot.get_n_draft_max();
    }

    // Whether it is the turn of slots with other adapters.
    bool rests(const Slot &slot) const { return std::count(resting.begin(), resting.end(), slot.id) > 0; }

    // Whether the slot's prompt, if it has one, is read in this step.
    bool admits(const Slot &slot) const { return std::count(admitted.begin(), admitted.end(), slot.id) > 0; }

    // Whether a prompt that has added so many tokens to the batch has had its share.
    bool ends_slice(const Slot &slot, int64_t tokens) const {
        return tokens >= slice || (keeper && keeper->ends_batch(slot.id, slot.prompt.n_tokens()));
    }

    // After the model and the drafter have seen a batch.
    void decoded(server_queue &queue, const batch_rows &batch) {
        if (drafting) {
            drafting->decoded(batch.size());
        }
        if (keeper) {
            keeper->collect(batch);
        }
        if (lot) {
            lot->call_waiting(queue);
        }
        adapters.spend(only_generates ? schedule::round_work : int64_t(batch.size()), slice);
        // A round changes no memory, but the first of its shape may meet an obstacle.
        if (!only_generates || findings_version(served) != reported) {
            reported = publish_report(served);
        }
    }

  private:
    served_contexts served = {};
    std::unique_ptr<slot_keeper> keeper; // null where checkpoints are left to upstream
    std::optional<parking<Slot>> lot;
    std::optional<slot_drafting<Slot>> drafting;
    unsigned reported = 0;
    bool only_generates = false, may_mix_adapters = false;
    schedule turns;
    adapter_turns adapters;
    std::vector<int32_t> admitted, resting;
    int64_t slice = INT64_MAX;

    static void go_on(server_queue &queue) {
        server_task again(SERVER_TASK_TYPE_NEXT_RESPONSE);
        again.id = queue.get_new_id();
        queue.post(std::move(again));
    }

    static bool generates(const Slot &slot) { return slot.state == decltype(slot.state)::SLOT_STATE_GENERATING; }

    static bool may_reuse(const Slot &slot) { return slot.task->params.cache_prompt && slot.can_split(); }

    // Upstream refuses the others, and their slots stay as they are.
    static bool has_sound_length(const Slot &slot) {
        return slot.task->n_tokens() > 0 && slot.task->n_tokens() < slot.n_ctx + !slot.can_split();
    }

    void claim(Slot &slot) {
        const int64_t start = ggml_time_us();
        if (const auto lookup = keeper->claim(slot.id, may_reuse(slot))) {
            slot.stats.ambient_ticket.lookup = *lookup;
            slot.stats.ambient_ticket.restore_time = ggml_time_us() - start;
        }
    }

    void use_store(std::vector<Slot> &slots) {
        for (const int32_t id : admitted) {
            if (slots[id].state == decltype(slots[id].state)::SLOT_STATE_STARTED && has_sound_length(slots[id])) {
                claim(slots[id]);
            }
        }
        if (only_generates) {
            keeper->copy_beside_round();
        }
    }

    int64_t cached_tokens(const Slot &slot) {
        if (!may_reuse(slot)) {
            return 0;
        }
        return keeper ? keeper->reusable(slot.id) : slot.prompt.tokens.get_common_prefix(slot.task->tokens);
    }

    void drop_leftovers(Slot &slot) {
        using state = decltype(slot.state);
        if (keeper && slot.state != state::SLOT_STATE_STARTED && slot.state != state::SLOT_STATE_PROCESSING_PROMPT) {
            keeper->drop_places(slot.id);
        }
        // A further choice will get a copy of its prompt. Until then its old tokens would only fill a unified cache.
        if (slot.state == state::SLOT_STATE_WAIT_OTHER && keeper) {
            keeper->clear(slot.id);
        } else if (slot.state == state::SLOT_STATE_WAIT_OTHER && slot.prompt.n_tokens() > 0 &&
                   enabled(feature::schedule)) {
            slot.prompt_clear();
        }
    }

    // A further choice has no work until its prompt is read.
    void take_turns(std::vector<Slot> &slots) {
        if (!may_mix_adapters) {
            return;
        }
        std::vector<int32_t> busy;
        for (const Slot &slot : slots) {
            if (slot.is_processing() && slot.state != decltype(slot.state)::SLOT_STATE_WAIT_OTHER) {
                busy.push_back(slot.id);
            }
        }
        resting = adapters.resting(
            busy, [&](int32_t one, int32_t other) { return are_lora_equal(slots[one].lora, slots[other].lora); });
    }

    void admit_prompts(const std::vector<Slot> &slots) {
        std::vector<schedule::prompt> prompts;
        std::optional<int64_t> youngest_reply;
        admitted.clear();
        for (const Slot &slot : slots) {
            using state = decltype(slot.state);
            if (rests(slot)) {
                continue;
            }
            if (slot.state == state::SLOT_STATE_STARTED) {
                prompts.push_back({slot.id, 0, slot.task->n_tokens() - cached_tokens(slot)});
            } else if (slot.state == state::SLOT_STATE_PROCESSING_PROMPT) {
                prompts.push_back(
                    {slot.id, int64_t(slot.stats.n_prompt_processed), slot.task->n_tokens() - slot.prompt.n_tokens()});
            } else if (generates(slot)) {
                youngest_reply = std::min<int64_t>(youngest_reply.value_or(INT64_MAX), slot.stats.n_gen);
            }
        }
        // With one slot nobody could go first, but a hang-up is still noticed only between steps.
        if (enabled(feature::schedule)) {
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
};

// Whether a prompt's last token has been decoded. It may not have been when a full cache halves the batch.
template <typename Slot> bool has_logits(const Slot &slot, int32_t first_row, int32_t rows) {
    return slot.i_batch < first_row + rows;
}

// Whether no sampler looks back as far as this token of the prompt, so that none need be shown it.
template <typename Slot> bool is_beyond_samplers(const Slot &slot, int32_t token) {
    const common_params_sampling &sampling = slot.task->params.sampling;
    const auto back = [](int32_t last_n) { return last_n < 0 ? INT32_MAX : last_n; };
    const int32_t of_dry = sampling.dry_multiplier == 0 ? 0 : back(sampling.dry_penalty_last_n);
    return slot.prompt.n_tokens() - token > std::max({back(sampling.penalty_last_n), of_dry, sampling.n_prev, 32}) &&
           !slot.prompt.tokens.has_mtmd && enabled(feature::sampling);
}

// Whether a chat prompt goes to the projector's tokeniser, which remembers no message.
inline bool needs_projector(task_response_type type, const void *projector, size_t media) {
    return type != TASK_RESPONSE_TYPE_NONE && projector && (media > 0 || !enabled(feature::tokenise));
}

// Only native and verbose replies show the prompt, and only if they want that field.
inline std::string prompt_for_reply(const server_task &task, const llama_context *context) {
    const std::vector<std::string> &fields = task.params.response_fields;
    const bool is_wanted = fields.empty() || std::count(fields.begin(), fields.end(), "prompt") > 0;
    const bool is_shown = is_wanted && (task.params.res_type == TASK_RESPONSE_TYPE_NONE || task.params.verbose);
    return is_shown || !enabled(feature::detokenise) ? task.tokens.detokenize(context, true) : "";
}

} // namespace ambient
