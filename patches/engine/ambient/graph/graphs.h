// The graphs that the engine builds for qwen35.
#pragma once

#include "llama-model.h"

namespace ambient {

// Null where the graph is left to upstream.
std::unique_ptr<llm_graph_context> build_graph(const llama_model &model, const llm_graph_params &params);

std::unique_ptr<llm_graph_context> build_mtp_graph(const llama_model &model, const llm_graph_params &params);

} // namespace ambient
