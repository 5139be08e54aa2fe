// An MTP drafter that needs one decode for a round. It owns the round's drafts, for every sequence.
//
// The drafter's cache entry at position p is made from token p and the target's hidden state at p - 1. Prompt rows are
// entered at once. Verified rows wait for the next round, whose batch rewrites a fixed number of the last entries
// before its draft steps: so every round has the same graph, however many drafts were accepted.
#pragma once

#include "ambient/draft/hand-over.h"
#include "ambient/draft/pairing.h"
#include "ambient/draft/vocabulary.h"
#include "ambient/graph/context.h"

#include <deque>

namespace ambient {

class LLAMA_API drafter final : public draft_round {
  public:
    // Null where the drafting is left to upstream's loop, which may still run the engine's graph.
    static std::unique_ptr<drafter> create(const draft_settings &settings);

    // The one that drafts for this context, or null.
    static drafter *of(const llama_context *target) { return static_cast<drafter *>(state_of(target)->round); }

    explicit drafter(const draft_settings &settings);
    ~drafter();

    // Before each round. Only a caller that takes the real ids from the decoded batch may allow placeholders.
    void start_round(bool allows_placeholders);

    // What may follow `text` and `last`. `is_alone` if no other sequence drafts in this round.
    std::vector<llama_token> draft(llama_seq_id sequence, const std::vector<llama_token> &text, llama_token last,
                                   bool is_alone);

    // Takes note of a batch that the target has decoded, and puts the drafts' ids into it.
    bool follow(const llama_batch &batch);

    // Whether this round's drafts for the sequence were placeholders.
    bool was_handed(llama_seq_id sequence) const { return drafts.was_handed(sequence); }

    // What a checkpoint needs to go on drafting.
    bool save(llama_seq_id sequence, std::vector<uint8_t> &saved) const;
    void load(llama_seq_id sequence, const std::vector<uint8_t> &saved);

  private:
    struct row {
        llama_pos position;
        llama_token token;
        std::vector<float> hidden;
    };

    llama_context *const target, *const context;
    const int32_t steps, window;
    const size_t width;
    std::vector<std::deque<row>> tails; // each sequence's last rows, at consecutive positions
    hand_over drafts;
    const draft_vocabulary vocabulary;
    bool may_promise = false;

    // The drafter's batch. In a llama_batch the hidden states would be copied twice more.
    std::vector<llama_token> tokens;
    std::vector<const float *> inputs;
    llama_pos first_position = 0;
    int32_t steps_in_batch = 0;

    std::deque<row> &tail_before(llama_seq_id sequence, llama_pos position);
    void add(llama_token token, const float *hidden);
    void start_batch(const std::deque<row> &tail, int32_t count, llama_token token, llama_pos position);
    bool decode(llama_seq_id sequence, int32_t chained);
    bool take(llama_seq_id sequence, const llama_batch &batch, int32_t first, int32_t count, const float *hidden);

    int32_t chained_steps() const override { return steps_in_batch; }
    const float *hidden_state(llama_pos position) const override;
    const llama_kv_cache &drafter_cache() const override;
    ggml_tensor *drafted_ids() const override { return drafts.ids(); }
    nominations nominated() const override { return vocabulary.tensors; }
    void await_on_device(ggml_backend_t reader) override { drafts.await_on_device(reader); }

    int32_t draft_at(llama_token token, llama_seq_id sequence, llama_pos position) const override {
        return drafts.draft_at(token, sequence, position);
    }

    void replace_placeholders(llama_token *batch, llama_seq_id *const *sequences, const llama_pos *positions,
                              int64_t count) override {
        drafts.replace_placeholders(batch, sequences, positions, count);
    }
};

} // namespace ambient
