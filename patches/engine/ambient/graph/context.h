// The engine's part of a llama_context. A hook gives the context's parameters a field for it, so graphs find it too.
#pragma once

#include "ambient/core/findings.h"
#include "ambient/graph/handle.h"
#include "ambient/graph/kept.h"
#include "ambient/graph/pinned.h"
#include "ambient/graph/round.h"
#include "ambient/graph/sieve.h"

#include <optional>

struct llama_cparams;
struct llama_memory_params;

namespace ambient {

class low_rank_terms;

struct context_state {
    findings features;

    // Where the engine's graph runs; null if the graph is upstream's.
    ggml_backend_dev_t device = nullptr;

    // False once any graph has had to leave its attention to upstream, and empty before the first.
    std::optional<bool> attends_itself;

    // Null until a graph has an adapter.
    std::shared_ptr<low_rank_terms> adapters;

    // Null where the logits always go to the host whole.
    std::unique_ptr<sieve> sifting;

    kept_graphs kept;

    // In a drafter's context: the model that it drafts for, if it may multiply by that one's weights.
    const llama_model *target = nullptr;

    // Set by the drafter, while it lives, in its own context and in its target's.
    draft_round *round = nullptr;
    std::shared_ptr<const pinned_table> embedding; // may stay null
};

LLAMA_API const context_handle &state_of(const llama_context *context);

// Why a token may see anything but the earlier tokens of its own stream of the KV cache.
obstacle causal_obstacle(const llama_model &model, const llama_cparams &cparams);

// Whether the context's micro-batches can be bundles.
bool can_bundle(const llama_model &model, const llama_cparams &cparams);

// Decides what the engine does for a new context. Returns its memory, or null where that is left to upstream.
llama_memory_i *adopt_context(const llama_model &model, const llama_memory_params &params,
                              const llama_cparams &cparams);

} // namespace ambient
