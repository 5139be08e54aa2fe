// Where a slot's checkpoints go, and which are kept.
//
// A recurrent state cannot be truncated, so a prompt that differs from the cached one restarts at the last checkpoint
// before the difference. They are placed where chat prompts tend to change.
#pragma once

#include "ambient/state/snapshots.h"
#include "server-task.h"
#include "speculative.h"

// The engine's part of a common_prompt_checkpoint. Copies of a checkpoint share it.
struct ambient_checkpoint {
    std::shared_ptr<ambient::snapshot> state; // null if the state is in data_tgt
    bool lasting;
    uint64_t last_use;
};

namespace ambient {

// Clients that rewrite their history change it just before the last user message, ahead of some closing words.
constexpr int64_t history_margin = 16;

bool uses(const common_params &params, common_speculative_type type);

// Whether the model is of the kind whose checkpoints the engine places.
bool needs_checkpoints(const llama_context *context);

class checkpoint_keeper {
  public:
    // A task has come, whose prompt agrees with the cached one on `common` tokens.
    void start(int64_t common);

    // The slot reads no prompt. What a request that hung up had planned must not be taken from another's drafts.
    void drop_places() { places.clear(); }

    void restore(llama_context *context, llama_seq_id slot, const common_prompt_checkpoint &checkpoint);

    // Before prompt tokens join a batch. Clears `wanted` unless checkpoints are left to upstream.
    void prepare(llama_context *context, common_speculative *drafter, const common_params &params, llama_seq_id slot,
                 server_prompt &cached, const server_task &task, bool &wanted);

    // Whether the batch must end after this many tokens of the prompt.
    bool ends_batch(int64_t tokens) const { return tokens == batch_end; }

    // After a decode. An MTP drafter needs the hidden row at each checkpoint; without one the model keeps none.
    void collect(llama_context *context, bool drafts_with_mtp, const common_params &params, llama_seq_id slot,
                 server_prompt &cached, const llama_batch &batch);

    // Whether a prompt that agrees with the cached one on `common` tokens carries the same conversation on.
    bool is_continued_by(int64_t common) const { return common + 2 * history_margin >= last_user_message; }

    // Whether `next` is the cached conversation with its older part trimmed or edited: it has the same instructions,
    // and the latest history recurs in it.
    bool is_revised_by(const server_tokens &cached, const server_tokens &next) const;

  private:
    struct place {
        int64_t tokens; // before it
        bool lasting;
        uint64_t planned;
        llama_pos position = -1;
        std::shared_ptr<snapshot> request = nullptr;
    };

    std::vector<place> places;  // still ahead, in order
    int64_t common_tokens = -1; // until the plan is made
    int64_t first_user_message = 0, last_user_message = 0;
    int64_t batch_end = -1;

    void plan(const common_params &params, const server_prompt &cached, const server_task &task);
    static common_prompt_checkpoint &add(const common_params &params, server_prompt &cached, const place &where);
};

} // namespace ambient
