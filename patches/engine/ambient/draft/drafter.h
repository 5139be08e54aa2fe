// An MTP drafter that needs one decode for a round. It owns the round's drafts, for every sequence.
//
// The drafter's cache entry at position p is made from token p and the target's hidden state at p - 1. Prompt rows are
// entered at once. Verified rows wait for the next round, whose batch rewrites a fixed number of the last entries
// before its draft steps: so every round has the same graph, however many drafts were accepted.
//
// drafter.cpp makes the drafts, and drafter-cache.cpp keeps that cache.
#pragma once

#include "ambient/draft/hand-over.h"
#include "ambient/draft/lengths.h"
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

    // For drafts that may follow `text` and `last`.
    struct request {
        llama_seq_id sequence;
        const std::vector<llama_token> *text;
        llama_token last;
        int32_t most; // that will be verified, if that is positive
        std::vector<llama_token> *drafts;
    };

    // Before each round, in which so many sequences generate. With `only_generates`, the caller promises that the batch
    // holds nothing else, and to take the real ids for any placeholders from `handed` once it is decoded.
    void start_round(int32_t generating, bool only_generates);

    void draft(const std::vector<request> &requests);

    // A reply begins, and so many of a round's drafts were right.
    void begin(llama_seq_id sequence) { lengths.begin(sequence); }
    void accept(llama_seq_id sequence, int32_t count) { lengths.note(sequence, verified[sequence], count); }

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
    struct bookmark {
        std::deque<row> tail;
        draft_lengths::record fortunes;
    };
    bookmark bookmark_of(llama_seq_id sequence) { return {tails[sequence], lengths.record_of(sequence)}; }
    void return_to(llama_seq_id sequence, bookmark place) {
        tails[sequence] = std::move(place.tail);
        lengths.record_of(sequence) = place.fortunes;
    }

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
    const int32_t fewest_steps, steps, window;
    const size_t width;
    std::vector<std::deque<row>> tails; // each sequence's last rows, at consecutive positions
    hand_over drafts;
    const draft_vocabulary vocabulary;
    draft_lengths lengths;
    std::vector<int32_t> verified; // of each sequence's chained drafts
    int32_t generating = 0;
    bool may_promise = false;

    std::vector<entry> batch;
    chain_shape shape;

    round_limits limits_for(const std::vector<request> &requests) const;
    bool chain(const std::vector<planned> &all, bool is_bundle);
    bool promise(const std::vector<planned> &all, int32_t spare_tokens);
    void deliver(const std::vector<planned> &all, int32_t &spare_tokens);
    size_t most_with_copies(const planned &each, int32_t spare_tokens) const;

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
    nominations nominated() const override { return vocabulary.tensors; }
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
