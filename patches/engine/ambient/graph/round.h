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

// A drafter's batch ends with greedy draft steps, each a row for every sequence. Its other rows only leave their keys
// and values.
struct chain_shape {
    int32_t steps = 0;
    int32_t sequences = 1;
};

class draft_round {
  public:
    // For the drafter's graph.

    virtual chain_shape chained() const = 0;

    // The target's hidden state to pair with a token. Null counts as zeros, which only costs acceptance.
    virtual const float *hidden_state(llama_seq_id sequence, llama_pos position) const = 0;

    virtual const llama_kv_cache &drafter_cache() const = 0;

    // For both: the drafts' ids on the device, I32 [step][sequence].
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
