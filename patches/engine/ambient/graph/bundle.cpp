// The inputs that tell a bundle's layers where each token lies in the KV cache.
#include "ambient/graph/layers.h"

namespace ambient {

cache_view layer_builder::bundle_inputs(const llama_kv_cache_context *cache, int64_t stream_cells) {
    ggml_tensor *cells = ggml_new_tensor_1d(ctx0, GGML_TYPE_I64, n_tokens);
    ggml_tensor *runs = ggml_new_tensor_2d(ctx0, GGML_TYPE_I32, sizeof(token_run) / sizeof(int32_t), bundle->count);
    ggml_set_input(cells);
    ggml_set_input(runs);
    res->add_input(std::make_unique<filled_input>([=, current = bundle](const llama_ubatch &) {
        std::vector<int64_t> each;
        for (const token_run &run : current->runs()) {
            for (int32_t i = 0; i < run.count; i++) {
                each.push_back(run.stream * stream_cells + run.earlier + i);
            }
        }
        ggml_backend_tensor_set(cells, each.data(), 0, ggml_nbytes(cells));
        ggml_backend_tensor_set(runs, current->runs().data(), 0, ggml_nbytes(runs));
    }));
    cache_view view = {llm_graph_input_attn_kv(hparams, cparams, cache)};
    view.self_k_idxs = uploaded(cells);
    add_rotations(view, ctx0);
    view.runs = uploaded(runs);
    view.longest_run = bundle->longest;
    return view;
}

} // namespace ambient
