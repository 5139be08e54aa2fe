// A bundle is one micro-batch for any set of sequences: a narrow run of tokens from each, of any lengths. Or it is
// one wide run.
//
// Its sequences fill their streams of the KV cache in order and without gaps. A token then sees exactly the cells up to
// its own, so the graph needs no mask, and stays the same however long the sequences grow and whichever they are.
#pragma once

#include "ambient/ops/layout.h"
#include "llama-batch.h"
#include "llama-kv-cache.h"

namespace ambient {

// Part of a memory's context. By this class the graph finds the current micro-batch's runs.
struct bundled {
    virtual ~bundled() = default;

    std::vector<token_run> runs; // empty if it is no bundle
};

// The cells that a sequence has, or -1 if there is a gap among them.
int32_t cells_in_order(const llama_kv_cache &cache, llama_seq_id sequence);

// Where the tokens of a bundle go.
llama_kv_cache::slot_info cells_of(const std::vector<token_run> &runs);

struct ordered_split {
    std::vector<llama_ubatch> ubatches;
    llama_kv_cache::slot_info_vec_t cells;
    std::vector<std::vector<token_run>> runs;
};

// A batch's tokens by sequence. Empty unless each sequence has one run, which the cache takes in order.
std::vector<token_run> runs_of(const llama_batch &batch, const llama_kv_cache &cache);

// Keeps the batch's order. Narrow runs are bundled, and wide ones get micro-batches of their own, so where a sequence
// is cut does not depend on the others.
ordered_split split_in_order(llama_batch_allocr &batch, const std::vector<token_run> &runs, int32_t most_tokens);

} // namespace ambient
