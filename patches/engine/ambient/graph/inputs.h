// Kinds of graph input.
#pragma once

#include "ambient/graph/context.h"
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

// Ties a graph to the round that it was built for, which may be none, and to the steps that it chains.
class round_input : public llm_graph_input_i {
  public:
    using action = std::function<void(draft_round &, const llama_ubatch &)>;

    round_input(draft_round *round, action act = nullptr)
        : round(round), steps(round ? round->chained_steps() : 0), act(std::move(act)) {}

    void set_input(const llama_ubatch *ubatch) override {
        if (round && act) {
            act(*round, *ubatch);
        }
    }

    bool can_reuse(const llm_graph_params &params) override {
        return params.cparams.ambient->round == round && (!round || round->chained_steps() == steps);
    }

  private:
    draft_round *const round;
    const int32_t steps;
    const action act;
};

// Sends other inputs to the card behind one wait, where ggml's scheduler waits twice for each. Must come after them.
class uploads_input : public llm_graph_input_i {
  public:
    explicit uploads_input(ggml_backend_t backend) : backend(backend) {}

    void set_input(const llama_ubatch *) override {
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
