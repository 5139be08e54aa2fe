// The attention and feed-forward halves of a qwen35 layer. Each takes the residual stream and returns it updated.
#pragma once

#include "ambient/graph/builder.h"

namespace ambient {

// The KV cache, as some rows of the batch use it. It has a mask or a bundle's runs.
struct cache_view : llm_graph_input_attn_kv {
    cache_view(const llm_graph_input_attn_kv &inputs) : llm_graph_input_attn_kv(inputs) {}

    ggml_tensor *runs = nullptr;
    int32_t longest_run = 0;
};

class layer_builder : public builder {
  protected:
    using builder::builder;

    // Upstream's inputs as the layers should read them, with `mask` in place of its own if that is not null.
    cache_view cache_inputs(cache_view cache, ggml_tensor *mask);

    // In their place, for a bundle.
    cache_view bundle_inputs(const llama_kv_cache_context *cache, int64_t stream_cells);

    // A mask like upstream's, which is then left without memory and unfilled.
    bool can_mask() const;
    ggml_tensor *own_mask(const ggml_tensor *upstreams, const llama_kv_cache &cache);

    ggml_tensor *attention(ggml_tensor *stream, int index, cache_view *cache, ggml_tensor *positions);
    ggml_tensor *feed_forward(ggml_tensor *stream, int index);

    // What `attention` leaves in the cache, and nothing more.
    void store_keys_and_values(ggml_tensor *stream, int index, cache_view *cache, ggml_tensor *positions);

  private:
    struct projections {
        ggml_tensor *query_and_gate;
        ggml_tensor *key;
        ggml_tensor *value;
    };

    ggml_tensor *stored(int index, const cache_view *cache, bool values) const;
    obstacle rotation_obstacle(int index, const cache_view *cache) const;
    bool attends_itself(int index, const cache_view *cache, int64_t tokens) const;
    float score_scale() const;
    ggml_tensor *heads(ggml_tensor *all, int64_t count);
    ggml_tensor *rotated(ggml_tensor *x, ggml_tensor *norm, ggml_tensor *positions);
    ggml_tensor *rotate_and_store(projections in, int index, cache_view *cache, ggml_tensor *positions);
    ggml_tensor *our_attention(ggml_tensor *query, int index, cache_view *cache);
    ggml_tensor *upstream_attention(projections in, int index, cache_view *cache, ggml_tensor *positions);
};

} // namespace ambient
