// Tells the planner of drafts what the slots' replies hold, and has it plan each round.
#pragma once

#include "ambient/cache/slots/settings.h"
#include "ambient/core/options.h"
#include "ambient/draft/drafter.h"
#include "ambient/server/report.h"
#include "server-task.h"

namespace ambient {

// Whether the only drafter is DFlash, and fills its blocks.
inline bool drafts_whole_blocks(const common_params &params) {
    const auto &types = params.speculative.types;
    const auto is_other = [](common_speculative_type type) {
        return type != COMMON_SPECULATIVE_TYPE_NONE && type != COMMON_SPECULATIVE_TYPE_DRAFT_DFLASH;
    };
    return uses(params, COMMON_SPECULATIVE_TYPE_DRAFT_DFLASH) && std::none_of(types.begin(), types.end(), is_other) &&
           params.speculative.draft.p_min <= 0;
}

template <typename Slot> class slot_drafting {
  public:
    // `ours` is null for a DFlash drafter, which upstream runs.
    slot_drafting(std::vector<Slot> &slots, drafter *ours, const common_params &params)
        : slots(slots), ours(ours), usual(params.speculative.draft.n_max), fewest(params.speculative.draft.n_min),
          rounds(llama_model_get_vocab(llama_get_model(slots[0].ctx_tgt)), slots.size(), given_costs()),
          tasks(slots.size(), no_task) {
        publish();
    }

    // First in each step, and when the server idles.
    void settle(bool goes_on) {
        rounds.end_round(goes_on);
        bool has_news = false;
        for (const Slot &slot : slots) {
            const bool is_running = generates(slot) && slot.task->id == tasks[slot.id];
            if (tasks[slot.id] != no_task && !(follow(slot, is_running) && is_running)) {
                rounds.finish(slot.id);
                tasks[slot.id] = no_task;
                has_news = true;
            }
        }
        if (ours && enabled(feature::draft_length)) {
            ours->shortlist().grow_if_due();
        }
        constexpr uint64_t rounds_between_reports = 256;
        if (has_news || (goes_on && ++steps % rounds_between_reports == 0)) {
            publish();
        }
    }

    // Last before a step's drafts are made. `takes_part` tells the slots that it serves.
    template <typename Filter> void plan(bool is_only_generating, Filter takes_part) {
        std::vector<draft_rounds::member> members;
        for (const Slot &slot : slots) {
            if (generates(slot) && takes_part(slot)) {
                begin_if_new(slot);
                members.push_back({slot.id, slot.get_n_draft_max()});
            }
        }
        only_generates = is_only_generating;
        if (!members.empty()) {
            const bool chooses = !ours || enabled(feature::draft_length);
            rounds.start_round(members, limits(), chooses ? std::nullopt : std::optional(usual));
        }
        if (ours) {
            ours->start_round(rounds, int32_t(members.size()), only_generates);
        }
    }

    // For upstream, which cuts a block to this. Beside our drafter there may be others, with lengths of their own.
    int32_t most_drafts(const Slot &slot) const { return ours ? slot.get_n_draft_max() : rounds.length_of(slot.id); }

    void decoded(size_t columns) {
        rounds.note_pass(only_generates ? int32_t(columns) : -1);
        for (Slot &slot : slots) {
            if (ours) {
                take_handed_drafts(slot);
            } else if (!slot.spec_i_batch.empty()) {
                rounds.compose(slot.id, slot.spec_draft);
            }
        }
    }

    void erase(const Slot &slot) {
        tasks[slot.id] = no_task;
        rounds.forget(slot.id);
        publish();
    }

  private:
    static constexpr int no_task = -1;

    std::vector<Slot> &slots;
    drafter *const ours;
    const int32_t usual, fewest;
    draft_rounds rounds;
    std::vector<int> tasks; // whose reply the planner follows in each slot
    bool only_generates = false;
    uint64_t steps = 0;

    static bool generates(const Slot &slot) { return slot.state == decltype(slot.state)::SLOT_STATE_GENERATING; }

    static std::optional<cost_table> given_costs() {
        return options().draft_costs.empty() ? std::nullopt : std::optional(cost_table::parse(options().draft_costs));
    }

    round_limits limits() const {
        llama_context *target = slots[0].ctx_tgt;
        return ours ? ours->limits() : limits_of(target, fewest, usual);
    }

    static prompt_parts parts_of(const server_task &task) {
        prompt_parts parts = {0, 0, size_t(task.n_tokens())};
        bool is_in_instructions = true;
        for (const common_chat_msg_span &span : task.params.message_spans.spans) {
            const bool is_input = span.role == COMMON_CHAT_ROLE_USER || span.role == COMMON_CHAT_ROLE_TOOL;
            if (is_input) {
                parts.instructions = std::exchange(is_in_instructions, false) ? span.pos : parts.instructions;
                parts.before_last_message = span.pos;
            }
        }
        return parts;
    }

    // The slot's tokens from there on. One that generates has not yet listed its last.
    static token_list tokens_from(const Slot &slot, size_t first, bool is_running) {
        token_list tokens;
        for (size_t i = first; i < slot.prompt.tokens.size(); i++) {
            tokens.push_back(slot.prompt.tokens[i]);
        }
        if (is_running && first <= slot.prompt.tokens.size()) {
            tokens.push_back(slot.sampled);
        }
        return tokens;
    }

    void begin_if_new(const Slot &slot) {
        if (std::exchange(tasks[slot.id], slot.task->id) != slot.task->id) {
            const bool shares = slot.task->params.cache_prompt && limits().may_copy;
            rounds.begin(slot.id, tokens_from(slot, 0, true), parts_of(*slot.task), shares);
        }
    }

    // False if the slot's tokens are no longer those that the planner has, as after a shift of the context.
    bool follow(const Slot &slot, bool is_running) {
        const reply_prospects &reply = rounds.reply_of(slot.id);
        const token_list &known = reply.sources.text();
        token_list gained = tokens_from(slot, known.size() - 1, is_running);
        if (gained.empty() || gained.front() != known.back()) {
            return false;
        }
        gained.erase(gained.begin());
        if (ours) {
            ours->shortlist().judge(reply.of_drafter(), gained);
        }
        rounds.follow(slot.id, gained);
        return true;
    }

    // The slot still holds their placeholders.
    void take_handed_drafts(Slot &slot) const {
        const llama_tokens ids = ours->handed(slot.id);
        auto &drafts = slot.spec_draft;
        if (!ids.empty() && !slot.spec_i_batch.empty()) {
            std::copy_n(ids.begin(), drafts.size(), drafts.begin());
            slot.prompt.tokens.keep_first(slot.prompt.n_tokens() - drafts.size());
            slot.prompt.tokens.insert(drafts);
        }
    }

    void publish() const { publish_drafting(rounds, ours ? &ours->shortlist() : nullptr); }
};

} // namespace ambient
