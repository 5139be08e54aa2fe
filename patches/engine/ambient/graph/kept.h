// The graphs of a context's rounds, one for each shape. Upstream keeps only the last graph, and building another takes
// as long as half a pass.
//
// They all lie in the context's one compute buffer, which holds nothing from pass to pass. ggml's scheduler knows only
// the graph that it has placed last, so a kept graph goes to the backend directly.
#pragma once

#include "ggml-backend.h"
#include "llama.h"

#include <list>
#include <memory>
#include <vector>

class llm_graph_result;
struct llm_graph_params;

namespace ambient {

class kept_graphs {
  public:
    // For each graph that the engine builds, kept or not.
    void note_built(const llm_graph_params &params);

    // False if the micro-batch is left to upstream. Otherwise it has started, and `result` is its graph, or null.
    bool run(llama_context &context, const llm_graph_params &params, llm_graph_result *&result, ggml_status &status);

    void clear() { graphs.clear(); }

  private:
    struct graph {
        std::shared_ptr<llm_graph_result> result;
        bool runs_directly;
        std::vector<ggml_tensor *> outputs;
    };

    std::list<graph> graphs; // the latest first
    ggml_backend_sched_t scheduler = nullptr;
    size_t buffer_bytes = 0, most_tensors = 0;
    bool is_building = false;
    bool has_displaced = false; // upstream's graph, from the scheduler

    void drop_if_moved();
    bool build(llama_context &context, llm_graph_params params, size_t capacity);
};

// What the hook calls.
bool run_kept_graph(llama_context &context, const llm_graph_params &params, llm_graph_result *&result,
                    ggml_status &status);

} // namespace ambient
