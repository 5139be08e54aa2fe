#include "ambient/graph/layers.h"

#include "llama-kv-cache.h"

#include <cmath>

namespace ambient {

llm_graph_input_attn_kv layer_builder::cache_inputs(llm_graph_input_attn_kv cache, ggml_tensor *mask) {
    cache.self_k_idxs = uploaded(cache.self_k_idxs);
    cache.self_v_idxs = uploaded(cache.self_v_idxs);
    cache.self_kq_mask_cnv = mask ? mask : uploaded(cache.self_kq_mask_cnv);
    return cache;
}

float layer_builder::score_scale() const {
    return hparams.f_attention_scale != 0.0f ? hparams.f_attention_scale : 1.0f / std::sqrt(float(n_embd_head_k));
}

bool layer_builder::attends_itself(int index, const llm_graph_input_attn_kv *cache) const {
    const llama_layer &layer = model.layers[index];
    // While upstream probes for flash attention, it has to see its own node. A drafter's layer is never ternary.
    if (n_tokens > narrow_columns || cparams.auto_fa || is_drafter) {
        return false;
    }
    const ggml_tensor *keys = cache->mctx->get_k(ctx0, index), *values = cache->mctx->get_v(ctx0, index);
    const char *obstacle = nullptr;
    if (const char *why = product_obstacle({layer.wo, layer.wo_s}, n_tokens)) {
        obstacle = why; // the output projection's quantiser joins the parts
    } else if (!enabled(feature::fuse_gate)) {
        obstacle = switched_off;
    } else if (!cparams.flash_attn || keys->type != GGML_TYPE_F16 || values->type != GGML_TYPE_F16 ||
               cache->self_k_rot || cache->self_v_rot || keys->ne[2] % attention_tile != 0) {
        obstacle = "it needs flash attention and an F16 KV cache";
    } else if (rope_type != LLAMA_ROPE_TYPE_IMROPE || ext_factor != 0.0f || freq_scale != 1.0f || attn_factor != 1.0f) {
        obstacle = "RoPE is scaled";
    } else if (n_embd_head_k != attention_head || n_embd_head_v != attention_head ||
               n_head > max_attention_group * n_head_kv || !is_plain_f32(layer.attn_q_norm) ||
               !is_plain_f32(layer.attn_k_norm)) {
        obstacle = "it needs heads of 256, at most 8 to a key head, and F32 norms";
    }
    return allows(feature::attention, obstacle);
}

ggml_tensor *layer_builder::our_attention(projections in, int index, llm_graph_input_attn_kv *cache,
                                          ggml_tensor *positions) {
    const llama_layer &layer = model.layers[index];
    ggml_tensor *keys = cache->mctx->get_k(ctx0, index), *values = cache->mctx->get_v(ctx0, index);
    // Equal to the keys' indices and so unread, but upstream fills it, and it needs memory for that.
    ggml_build_forward_expand(gf, cache->get_v_idxs());

    rotate_op rotate = {};
    rotate.heads = int32_t(n_head);
    rotate.kv_heads = int32_t(n_head_kv);
    rotate.tokens = int32_t(n_tokens);
    rotate.rotated = int32_t(n_rot);
    std::copy_n(hparams.rope_sections.begin(), 4, rotate.sections);
    rotate.frequency_step = std::pow(freq_base, -2.0f / n_rot);
    rotate.epsilon = norm_rms_eps;
    ggml_tensor *query = node(rotate,
                              {in.query_and_gate, in.key, in.value, layer.attn_q_norm, layer.attn_k_norm, positions,
                               cache->get_k_idxs(), keys->view_src, values->view_src},
                              {attention_head, n_head, n_tokens});

    attend_op attend = {};
    attend.heads = rotate.heads;
    attend.kv_heads = rotate.kv_heads;
    attend.streams = int32_t(keys->ne[3]);
    attend.tokens = rotate.tokens / attend.streams;
    attend.keys = int32_t(keys->ne[2]);
    // Parts without a tile would add exact zeros, so leaving them out changes nothing.
    attend.parts = std::min(max_attention_parts, attend.keys / attention_tile);
    attend.scale = score_scale();
    ggml_tensor *parts = node(attend, {ggml_set_name(query, "ambient_rotate"), keys, values, cache->get_kq_mask()},
                              {sizeof(attention_part) / sizeof(float), attend.parts, n_head * n_tokens});
    return ggml_set_name(parts, "ambient_attend");
}

// In the query projection, this skips each head's gate.
ggml_tensor *layer_builder::heads(ggml_tensor *all, int64_t count) {
    return ggml_view_3d(ctx0, all, n_embd_head_k, count, all->ne[1], all->nb[1] / count, all->nb[1], 0);
}

ggml_tensor *layer_builder::rotated(ggml_tensor *x, ggml_tensor *norm, ggml_tensor *positions) {
    auto sections = hparams.rope_sections;
    return ggml_rope_multi(ctx0, build_norm(x, norm, nullptr, LLM_NORM_RMS, -1), positions, nullptr, n_rot,
                           sections.data(), rope_type, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
                           beta_fast, beta_slow);
}

ggml_tensor *layer_builder::upstream_attention(projections in, int index, llm_graph_input_attn_kv *cache,
                                               ggml_tensor *positions) {
    const llama_layer &layer = model.layers[index];
    return build_attn(cache, nullptr, nullptr, nullptr,
                      rotated(heads(in.query_and_gate, n_head), layer.attn_q_norm, positions),
                      rotated(heads(in.key, n_head_kv), layer.attn_k_norm, positions), heads(in.value, n_head_kv),
                      nullptr, nullptr, nullptr, score_scale(), index);
}

void layer_builder::store_keys_and_values(ggml_tensor *stream, int index, llm_graph_input_attn_kv *cache,
                                          ggml_tensor *positions) {
    const llama_layer &layer = model.layers[index];
    pending_input normed = {prologue::rms_norm, stream, nullptr, layer.attn_norm};
    const auto both = project(normed, {{layer.wk, layer.wk_s}, {layer.wv, layer.wv_s}});
    // A quantised cache has a rotation of its own.
    const auto spread = [&](ggml_tensor *x, ggml_tensor *rotation) {
        return rotation ? llama_mul_mat_hadamard(ctx0, x, rotation) : x;
    };
    ggml_tensor *keys = spread(rotated(heads(both[0], n_head_kv), layer.attn_k_norm, positions), cache->self_k_rot);
    ggml_tensor *values = spread(heads(both[1], n_head_kv), cache->self_v_rot);
    ggml_build_forward_expand(gf, cache->mctx->cpy_k(ctx0, keys, cache->get_k_idxs(), index));
    ggml_build_forward_expand(gf, cache->mctx->cpy_v(ctx0, values, cache->get_v_idxs(), index));
}

ggml_tensor *layer_builder::attention(ggml_tensor *stream, int index, llm_graph_input_attn_kv *cache,
                                      ggml_tensor *positions) {
    const llama_layer &layer = model.layers[index];
    pending_input normed = {prologue::rms_norm, stream, nullptr, layer.attn_norm};
    const auto qkv = project(normed, {{layer.wq, layer.wq_s}, {layer.wk, layer.wk_s}, {layer.wv, layer.wv_s}});
    const projections in = {qkv[0], qkv[1], qkv[2]};
    pending_input gated =
        attends_itself(index, cache)
            ? pending_input{prologue::attention_join, our_attention(in, index, cache, positions), in.query_and_gate}
            : pending_input{prologue::attention_gate, upstream_attention(in, index, cache, positions),
                            in.query_and_gate};
    return project(gated, {{layer.wo, layer.wo_s}}, stream)[0];
}

ggml_tensor *layer_builder::feed_forward(ggml_tensor *stream, int index) {
    const llama_layer &layer = model.layers[index];
    pending_input normed = {prologue::rms_norm, stream, nullptr, layer.attn_post_norm};
    const auto halves = project(normed, {{layer.ffn_gate, layer.ffn_gate_s}, {layer.ffn_up, layer.ffn_up_s}});
    pending_input activated = {prologue::swiglu, halves[1], halves[0]};
    return project(activated, {{layer.ffn_down, layer.ffn_down_s}}, stream)[0];
}

} // namespace ambient
