// The graphs that the engine builds for qwen35.
#pragma once

#include "llama-model.h"

namespace ambient {

// Null where the graph is left to upstream.
std::unique_ptr<llm_graph_context> build_mtp_graph(const llama_model &model, const llm_graph_params &params);

} // namespace ambient

// The same, for any kind of graph. The hook declares this itself.
std::unique_ptr<llm_graph_context> ambient_build_graph(const llama_model &model, const llm_graph_params &params);
