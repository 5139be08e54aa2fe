// The parts of upstream's graphs that ours use, and that differ between the trees.
#pragma once

#include "ambient/tree/traits.h"
#include "llama-kv-cache.h"
#include "models/models.h"

namespace ambient {

// The delta net divides its queries and keys by sqrt(squares + epsilon), as the model defines it, or in older trees by
// max(sqrt(squares), epsilon). We follow the tree, so that switching the engine off gives the same logits.
constexpr bool adds_epsilon_to_squares = AMBIENT_TREE_ADDS_EPSILON_TO_SQUARES;

// Those heads as upstream's delta net takes them.
inline ggml_tensor *unit_heads(const llm_graph_context &graph, ggml_tensor *heads,
                               [[maybe_unused]] int64_t value_heads) {
#if AMBIENT_TREE_ADDS_EPSILON_TO_SQUARES
    heads = build_gdn_l2_norm(graph.ctx0, heads, graph.norm_rms_eps);
#else
    heads = ggml_l2_norm(graph.ctx0, heads, graph.norm_rms_eps);
#endif
#if AMBIENT_TREE_MAY_UNFUSE_DELTA_NET
    if (!graph.cparams.fused_gdn_ar || !graph.cparams.fused_gdn_ch) {
        heads = ggml_repeat_4d(graph.ctx0, heads, heads->ne[0], value_heads, heads->ne[2], heads->ne[3]);
    }
#endif
    return heads;
}

// The mask that the layers read.
template <typename Inputs> auto &mask_of(Inputs &inputs) {
#if AMBIENT_TREE_WRAPS_MASKS
    return inputs.self_attn_mask.raw;
#else
    return inputs.self_kq_mask_cnv;
#endif
}

// The Hadamard matrices of a quantised KV cache, or null.
struct cache_rotations {
    ggml_tensor *keys, *values;
};

inline cache_rotations rotations_of(const llm_graph_input_attn_kv &inputs, [[maybe_unused]] int layer) {
#if AMBIENT_TREE_ROTATES_CACHE_BY_LAYER
    return {inputs.self_k_rot[layer], inputs.self_v_rot[layer]};
#else
    return {inputs.self_k_rot, inputs.self_v_rot};
#endif
}

inline void add_rotations(llm_graph_input_attn_kv &inputs, [[maybe_unused]] ggml_context *ctx) {
#if AMBIENT_TREE_ROTATES_CACHE_BY_LAYER
    inputs.self_k_rot = inputs.mctx->get_k_rot(), inputs.self_v_rot = inputs.mctx->get_v_rot();
#else
    inputs.self_k_rot = inputs.mctx->build_input_k_rot(ctx), inputs.self_v_rot = inputs.mctx->build_input_v_rot(ctx);
#endif
}

// The model's hidden states, as upstream's loop gives them to an MTP drafter. Null where they are the batch's `embd`.
inline ggml_tensor *hidden_states_given_apart([[maybe_unused]] const llm_graph_context &graph) {
#if AMBIENT_TREE_GIVES_HIDDEN_STATES_APART
    auto input = std::make_unique<llm_graph_input_embd_h>(graph.hparams.n_embd_inp(), graph.n_embd);
    input->tokens = ggml_new_tensor_1d(graph.ctx0, GGML_TYPE_I32, graph.n_tokens);
    ggml_set_input(input->tokens);
    ggml_build_forward_expand(graph.gf, input->tokens); // no node reads them, but they need memory
    ggml_tensor *states = input->h = graph.build_inp_embd_state(input.get(), graph.n_embd);
    graph.res->add_input(std::move(input));
    return states;
#else
    return nullptr;
#endif
}

} // namespace ambient
