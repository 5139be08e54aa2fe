// What libllama offers the engine's parts in the server and in common/.
#pragma once

#include "llama.h"

#include <atomic>
#include <memory>
#include <vector>

namespace ambient {

// One sequence's recurrent state after one position. Its contents never change, but they may move to the host.
struct snapshot;

// The functions below need this to be true.
LLAMA_API bool takes_snapshots(const llama_context *context);

LLAMA_API void set_device_snapshots(llama_context *context, int count);
LLAMA_API size_t snapshot_bytes(const llama_context *context);

// Asks the coming decodes to store the state after `position` as they pass it. Dropping the result withdraws the
// request.
LLAMA_API std::shared_ptr<snapshot> request_snapshot(llama_context *context, llama_seq_id sequence, llama_pos position);

// False until then, and for good if there was no memory for it.
LLAMA_API bool is_taken(const snapshot &requested);

// Brings the pool back within its size, which a decode may have exceeded.
LLAMA_API void settle_snapshots(llama_context *context);

// Sets the recurrent state and its position. The caller trims the KV cache.
LLAMA_API void restore_snapshot(llama_context *context, llama_seq_id sequence, snapshot &taken);

struct engine_statistics {
    std::atomic<uint64_t> device_capacity{0}, on_device{0}, spills{0}, hits{0}, misses{0}, reprocessed_tokens{0};
    std::atomic<uint64_t> hand_overs{0};
};

// Of the whole process.
LLAMA_API engine_statistics &statistics();

// Of the whole process, because contexts are made from a struct that differs between the trees. Set them before that.
struct draft_options {
    int32_t vocabulary = 0; // draft among this many first tokens and the added ones; 0 for all
    int32_t copied = 0;     // further drafts that may be copied from the context
};
LLAMA_API draft_options &drafting();

// The hidden states for this thread's next MTP decodes, by position. In a batch they would be copied twice more.
// A missing one counts as zeros, which only costs acceptance.
struct hidden_rows {
    llama_pos first = 0;
    std::vector<const float *> rows;
    llama_memory_t memory = nullptr; // the drafter's, which a chain's graph needs for its mask
};
LLAMA_API hidden_rows &lent_rows();

// llama_get_embeddings_nextn without its wait. If the memory is ours, only the last micro-batch's rows can be missing:
// sending that one's inputs has waited for the others.
LLAMA_API const float *early_hidden_states(llama_context *context);

// Tokens among which are all that a grammar sampler allows next, and the first `leading` of the vocabulary, in order.
// Empty if the grammar is too loose for that to save time.
LLAMA_API std::vector<llama_token> grammar_candidates(const llama_sampler *sampler, size_t leading);

// How many tokens can be rolled back: the journal's depth if the memory is ours.
LLAMA_API uint32_t rollback_depth(const llama_context *context);

// Whether this MTP context can run several greedy draft steps in one decode. To do so, give it the number of steps with
// llama_set_nextn_layer_offset, and a batch whose last rows are the steps; all but the first of those have placeholders
// for token and hidden state. The last row's "hidden state" then starts with the drafted ids.
LLAMA_API bool chains_drafts(const llama_context *context);

// While the result lives, this context's graphs can embed a token that only the card knows. Null if they cannot.
struct pinned_table;
LLAMA_API std::shared_ptr<const pinned_table> pin_embedding(const llama_context *context);

// Drafts that `drafter` is still computing, for this thread's next decode of a target whose memory is ours. In that
// batch, `placeholder` stands for them.
struct draft_promise {
    bool is_allowed = false; // by a caller that takes the real ids from the batch afterwards
    llama_context *drafter = nullptr;
    llama_seq_id sequence = -1;
    llama_pos first = 0;
    int32_t count = 0;
    llama_token placeholder = LLAMA_TOKEN_NULL;
};
LLAMA_API draft_promise &promised_drafts();

// After that decode: puts the drafts into its batch.
LLAMA_API void fill_in_drafts(const llama_batch &batch);

} // namespace ambient
