// What the graphs need to know of a round. The drafter owns it.
#pragma once

#include "llama.h"

class llama_kv_cache;

namespace ambient {

// See nominate_op.
struct nominations {
    ggml_tensor *scores = nullptr; // F32 [token]
    ggml_tensor *chosen = nullptr; // I32 [group][quota]
};

class draft_round {
  public:
    // For the drafter's graph.

    // How many of the batch's last rows are greedy draft steps; 0 if its rows only leave their keys and values.
    virtual int32_t chained_steps() const = 0;

    // The target's hidden state to pair with the token at `position`. Null counts as zeros, which only costs
    // acceptance.
    virtual const float *hidden_state(llama_pos position) const = 0;

    virtual const llama_kv_cache &drafter_cache() const = 0;

    // For both: the drafts' ids on the device, one I32 for each step.
    virtual ggml_tensor *drafted_ids() const = 0;

    // For both: the tokens that drafts are chosen from, which the target's graph keeps up. Null tensors for all tokens.
    virtual nominations nominated() const = 0;

    // For the target's graph, whose batch may hold placeholders for drafts that are still being computed.

    // Which draft a row stands for, or -1.
    virtual int32_t draft_at(llama_token token, llama_seq_id sequence, llama_pos position) const = 0;

    // Makes the work that `reader` is given from now on wait for those drafts. The host does not wait.
    virtual void await_on_device(ggml_backend_t reader) = 0;

    // Waits on the host instead, and puts the ids in the placeholders' place.
    virtual void replace_placeholders(llama_token *tokens, llama_seq_id *const *sequences, const llama_pos *positions,
                                      int64_t count) = 0;

  protected:
    ~draft_round() = default;
};

} // namespace ambient
