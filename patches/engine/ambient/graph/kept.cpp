#include "ambient/graph/kept.h"

#include "ambient/core/options.h"
#include "ambient/graph/context.h"
#include "ambient/graph/placement.h"
#include "ambient/state/memory.h"
#include "llama-context.h"
#include "llama-model.h"

#include <utility>

namespace ambient {
namespace {

int32_t chained_steps(const llm_graph_params &params) {
    const draft_round *round = params.cparams.ambient->round;
    return params.gtype == LLM_GRAPH_TYPE_DECODER_MTP && round ? round->chained().steps : 0;
}

bool is_worth_keeping(const llm_graph_params &params) {
    const llama_cparams &cparams = params.cparams;
    const bool verifies = dynamic_cast<const memory_context *>(params.mctx) && params.ubatch.token &&
                          params.n_outputs == params.ubatch.n_tokens && params.n_outputs <= invariant_columns;
    return (verifies || chained_steps(params) > 0) && params.samplers.empty() && !cparams.cb_eval &&
           !cparams.pipeline_parallel;
}

std::vector<const ggml_tensor *> sources_in(ggml_cgraph *graph) {
    std::vector<const ggml_tensor *> sources;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const ggml_tensor *node = ggml_graph_node(graph, i);
        sources.insert(sources.end(), std::begin(node->src), std::end(node->src));
    }
    return sources;
}

} // namespace

// Upstream makes a new scheduler whenever a setting of the context changes, and builds a graph with it at once.
void kept_graphs::note_built(const llm_graph_params &params) {
    if (std::exchange(scheduler, params.sched) != params.sched) {
        clear();
    }
    ggml_context *tensors = params.res->get_ctx();
    size_t count = 0;
    for (ggml_tensor *each = ggml_get_first_tensor(tensors); each; each = ggml_get_next_tensor(tensors, each)) {
        count++;
    }
    most_tensors = is_building ? most_tensors : std::max(most_tensors, count);
}

// A buffer moves when it grows.
void kept_graphs::drop_if_moved() {
    size_t bytes = 0;
    for (int i = 0; i < ggml_backend_sched_get_n_backends(scheduler); i++) {
        bytes += ggml_backend_sched_get_buffer_size(scheduler, ggml_backend_sched_get_backend(scheduler, i));
    }
    if (std::exchange(buffer_bytes, bytes) != bytes) {
        clear();
    }
}

bool kept_graphs::build(llama_context &context, llm_graph_params params, size_t capacity) {
    constexpr size_t most_kept = 48;
    const auto result = std::make_shared<llm_graph_result>(capacity);
    params.res = result.get();
    ggml_backend_sched_reset(scheduler);
    has_displaced = is_building = true;
    ggml_cgraph *built = context.get_model().build_graph(params);
    is_building = false;
    const std::vector<const ggml_tensor *> sources = sources_in(built);
    if (!ggml_backend_sched_alloc_graph(scheduler, built)) {
        return false;
    }
    drop_if_moved();
    // The scheduler gives a node other sources where it would have to copy them to the device.
    graph added = {result, ggml_backend_sched_get_n_splits(scheduler) == 1 && sources == sources_in(built), {}};
    for (int i = 0; i < ggml_graph_n_nodes(built); i++) {
        if (ggml_tensor *node = ggml_graph_node(built, i); node->flags & GGML_TENSOR_FLAG_OUTPUT) {
            added.outputs.push_back(node);
        }
    }
    graphs.push_front(std::move(added));
    graphs.resize(std::min(graphs.size(), most_kept));
    statistics().round_graphs++;
    return true;
}

bool kept_graphs::run(llama_context &context, const llm_graph_params &params, llm_graph_result *&result,
                      ggml_status &status) {
    const auto leave_to_upstream = [&] {
        if (std::exchange(has_displaced, false)) {
            result->reset();
        }
        return false;
    };
    if (scheduler != params.sched || !is_worth_keeping(params)) {
        return leave_to_upstream();
    }
    drop_if_moved();
    const auto found =
        std::find_if(graphs.begin(), graphs.end(), [&](const graph &each) { return each.result->can_reuse(params); });
    const bool is_new = found == graphs.end();
    // Upstream's own capacity would take 11 MiB for each. A chain's step is a drafter's graph and a few nodes more.
    const size_t capacity = (std::max(chained_steps(params), 1) + 1) * (most_tensors + 128);
    if (!is_new) {
        graphs.splice(graphs.begin(), graphs, found);
    } else if (!build(context, params, std::min<size_t>(capacity, result->get_max_nodes()))) {
        return leave_to_upstream();
    }
    const graph &chosen = graphs.front();
    if (!chosen.runs_directly) {
        return leave_to_upstream();
    }
    const ggml_backend_t backend = backend_of(scheduler, params.cparams.ambient->device);
    for (ggml_tensor *output : chosen.outputs) {
        ggml_backend_sched_set_tensor_backend(scheduler, output, backend); // upstream asks where they are
    }
    chosen.result->set_inputs(&params.ubatch);
    ggml_cgraph *nodes = chosen.result->get_gf();
    // The context's own way also tells the processor's backend about its threads.
    status = is_new ? context.graph_compute(nodes, params.ubatch.n_tokens > 1)
                    : ggml_backend_graph_compute_async(backend, nodes);
    result = status == GGML_STATUS_SUCCESS ? chosen.result.get() : nullptr;
    return true;
}

bool run_kept_graph(llama_context &context, const llm_graph_params &params, llm_graph_result *&result,
                    ggml_status &status) {
    const context_handle &state = state_of(&context);
    return state && state->device && enabled(feature::captures) && state->kept.run(context, params, result, status);
}

} // namespace ambient
