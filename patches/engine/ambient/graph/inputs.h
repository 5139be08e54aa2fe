// Kinds of graph input.
#pragma once

#include "ambient/graph/context.h"
#include "ambient/state/bundle.h"
#include "llama-graph.h"

#include <functional>

namespace ambient {

// For batches of tokens.
class filled_input : public llm_graph_input_i {
  public:
    using filler = std::function<void(const llama_ubatch &)>;

    explicit filled_input(filler fill) : fill(std::move(fill)) {}
    void set_input(const llama_ubatch *ubatch) override { fill(*ubatch); }
    bool can_reuse(const llm_graph_params &params) override { return params.ubatch.token != nullptr; }

  private:
    const filler fill;
};

// Ties a graph to bundles of one shape, or to batches that are none, and follows the current one.
class bundle_input : public llm_graph_input_i {
  public:
    explicit bundle_input(const llama_memory_context_i *memory)
        : current(dynamic_cast<const bundled *>(memory)), count(int64_t(runs().size())), longest(longest_of(runs())) {}

    // For a graph that only measures one wide run.
    explicit bundle_input(int32_t tokens) : current(nullptr), count(1), longest(tokens) {}

    const std::vector<token_run> &runs() const {
        static const std::vector<token_run> none;
        return current ? current->runs : none;
    }

    void set_input(const llama_ubatch *) override {}

    bool can_reuse(const llm_graph_params &params) override {
        current = dynamic_cast<const bundled *>(params.mctx);
        return int64_t(runs().size()) == count && longest_of(runs()) == longest;
    }

  private:
    const bundled *current;

    // Rounded up to what the attention's kernels tell apart.
    static int32_t longest_of(const std::vector<token_run> &runs) {
        int32_t most = 4;
        for (const token_run &run : runs) {
            while (most < run.count) {
                most = run.count > narrow_columns ? run.count : 2 * most;
            }
        }
        return most;
    }

  public:
    const int64_t count;
    const int32_t longest;
};

// Ties a graph to the round that it was built for, which may be none, to its shortlist and to the steps that it chains.
class round_input : public llm_graph_input_i {
  public:
    using action = std::function<void(draft_round &, const llama_ubatch &)>;

    round_input(draft_round *round, action act = nullptr)
        : round(round), steps(round ? round->chained().steps : 0),
          shortlist(round ? round->nominated().chosen : nullptr), act(std::move(act)) {}

    void set_input(const llama_ubatch *ubatch) override {
        if (round && act) {
            act(*round, *ubatch);
        }
    }

    bool can_reuse(const llm_graph_params &params) override {
        return params.cparams.ambient->round == round &&
               (!round || (round->chained().steps == steps && round->nominated().chosen == shortlist));
    }

  private:
    draft_round *const round;
    const int32_t steps;
    const ggml_tensor *const shortlist;
    const action act;
};

// Sends other inputs to the card together, where ggml's scheduler waits twice for each. Must come after them.
class uploads_input : public llm_graph_input_i {
  public:
    explicit uploads_input(ggml_backend_t backend) : backend(backend) {}

    void set_input(const llama_ubatch *) override {
        // Some Vulkan cards copy on a queue of their own, which would not wait for the batch that still uses this
        // memory.
        ggml_backend_synchronize(backend);
        for (const auto &[on_host, on_device] : pairs) {
            if (on_device->buffer) {
                ggml_backend_tensor_set_async(backend, on_device, on_host->data, 0, ggml_nbytes(on_host));
            }
        }
        // The next batch may overwrite the host's side.
        ggml_backend_synchronize(backend);
    }

    bool can_reuse(const llm_graph_params &) override { return true; }

    std::vector<std::pair<ggml_tensor *, ggml_tensor *>> pairs;

  private:
    ggml_backend_t const backend;
};

} // namespace ambient
