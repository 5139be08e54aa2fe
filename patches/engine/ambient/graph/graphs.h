// The graphs that the engine builds for qwen35, and its part in those of other drafters.
#pragma once

#include "llama-model.h"

namespace ambient {

// Null where the graph is left to upstream.
std::unique_ptr<llm_graph_context> build_graph(const llama_model &model, const llm_graph_params &params);

std::unique_ptr<llm_graph_context> build_mtp_graph(const llama_model &model, const llm_graph_params &params);

// For any graph that upstream has just built. It changes only one that uses another model's folded embedding or head.
void unfold_borrowed_weights(const llama_model &drafter, const llm_graph_params &params);

} // namespace ambient
