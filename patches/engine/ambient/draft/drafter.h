// An MTP drafter that needs one decode for a round. It owns the round's drafts, for every sequence.
//
// The drafter's cache entry at position p is made from token p and the target's hidden state at p - 1. Prompt rows are
// entered at once. Verified rows wait for the next round, whose batch rewrites the last 7, 15 or 31 entries
// before its draft steps: so a few graphs serve, however many drafts were accepted.
//
// drafter.cpp makes the drafts, and drafter-cache.cpp keeps that cache.
#pragma once

#include "ambient/draft/hand-over.h"
#include "ambient/draft/pairing.h"
#include "ambient/draft/rounds.h"
#include "ambient/draft/vocabulary.h"
#include "ambient/graph/context.h"

#include <deque>

namespace ambient {

// What this context's rounds may hold, with a drafter that drafts a block of so many tokens.
LLAMA_API round_limits limits_of(const llama_context *target, int32_t shortest, int32_t longest);

class LLAMA_API drafter final : public draft_round {
  public:
    // Null where the drafting is left to upstream's loop, which may still run the engine's graph.
    static std::unique_ptr<drafter> create(const draft_settings &settings);

    // The one that drafts for this context, or null.
    static drafter *of(const llama_context *target) { return static_cast<drafter *>(state_of(target)->round); }

    explicit drafter(const draft_settings &settings);
    ~drafter();

    // For drafts that may follow `last`.
    struct request {
        llama_seq_id sequence;
        llama_token last;
        std::vector<llama_token> *drafts;
    };

    round_limits limits() const;

    // Before each step, once `rounds` has planned it. With `only_generates`, the caller promises that the batch holds
    // nothing else, and to take the real ids for any placeholders from `handed` once it is decoded.
    void start_round(draft_rounds &rounds, int32_t generating, bool only_generates);

    void draft(const std::vector<request> &requests);

    draft_vocabulary &shortlist() { return vocabulary; }

    // Takes note of a batch that the target has decoded.
    bool follow(batch_rows decoded);

    // After that, the ids of this round's drafts for the sequence, if they were placeholders.
    std::vector<llama_token> handed(llama_seq_id sequence) const { return drafts.handed(sequence); }

    // What a checkpoint needs to go on drafting.
    bool save(llama_seq_id sequence, std::vector<uint8_t> &saved) const;
    void load(llama_seq_id sequence, const std::vector<uint8_t> &saved);

    struct row {
        llama_pos position;
        llama_token token;
        std::vector<float> hidden;
    };

    // All that it knows of a sequence beside its cache. With this a reply goes on to the same drafts in any slot.
    using bookmark = std::deque<row>;
    bookmark bookmark_of(llama_seq_id sequence) const { return tails[sequence]; }
    void return_to(llama_seq_id sequence, bookmark place) { tails[sequence] = std::move(place); }

  private:
    // A token of the drafter's batch. In a llama_batch the hidden states would be copied twice more.
    struct entry {
        llama_seq_id sequence;
        llama_pos position;
        llama_token token;
        const float *hidden;
    };

    struct planned : request {
        llama_pos position; // of `last`
        int32_t length;
    };

    llama_context *const target, *const context;
    const int32_t fewest_steps, usual_steps;
    const size_t width;
    std::vector<std::deque<row>> tails; // each sequence's last rows, at consecutive positions
    hand_over drafts;
    draft_vocabulary vocabulary;
    draft_rounds *rounds = nullptr;
    bool may_promise = false;

    std::vector<entry> batch;
    chain_shape shape;

    int32_t longest_drafts() const;
    bool chains_at_once(const std::vector<planned> &all) const;
    int32_t window_for(const std::vector<planned> &all) const;
    bool chain(const std::vector<planned> &all, bool is_bundle);
    void compose(const std::vector<planned> &all, std::vector<llama_token> &ids, bool is_awaited) const;

    std::deque<row> &tail_before(llama_seq_id sequence, llama_pos position);
    int32_t waiting_rows(llama_seq_id sequence, llama_pos position) const;
    entry add_tail(llama_seq_id sequence, int32_t count, llama_token token, llama_pos position);
    bool decode(chain_shape chained);
    bool decode_bundle(chain_shape chained);
    bool take(const batch_row *decoded, int32_t count, const float *hidden);

    chain_shape chained() const override { return shape; }
    const float *hidden_state(llama_seq_id sequence, llama_pos position) const override;
    const llama_kv_cache &drafter_cache() const override;
    ggml_tensor *drafted_ids() const override { return drafts.ids(); }
    nominations nominated() const override { return vocabulary.tensors(); }
    void await_on_device(ggml_backend_t reader) override { drafts.await_on_device(reader); }

    int32_t draft_at(llama_token token, llama_seq_id sequence, llama_pos position) const override {
        return drafts.draft_at(token, sequence, position);
    }

    void replace_placeholders(llama_token *tokens, llama_seq_id *const *sequences, const llama_pos *positions,
                              int64_t count) override {
        drafts.replace_placeholders(tokens, sequences, positions, count);
    }
};

} // namespace ambient
