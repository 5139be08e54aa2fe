#include "ambient/graph/layers.h"

#include "ambient/core/options.h"
#include "llama-kv-cache.h"

#include <cmath>

namespace ambient {

cache_view layer_builder::cache_inputs(cache_view cache, ggml_tensor *mask) {
    cache.self_k_idxs = uploaded(cache.self_k_idxs);
    cache.self_v_idxs = uploaded(cache.self_v_idxs);
    mask_of(cache) = mask ? mask : uploaded(mask_of(cache));
    return cache;
}

float layer_builder::score_scale() const {
    return hparams.f_attention_scale != 0.0f ? hparams.f_attention_scale : 1.0f / std::sqrt(float(n_embd_head_k));
}

// The keys or values that the batch may see. For a bundle that is all of them.
ggml_tensor *layer_builder::stored(int index, const cache_view *cache, bool values) const {
    ggml_tensor *seen = values ? cache->mctx->get_v(ctx0, index) : cache->mctx->get_k(ctx0, index),
                *all = seen->view_src;
    return cache->runs ? ggml_reshape_4d(ctx0, all, n_embd_head_k, n_head_kv, all->ne[1], all->ne[2]) : seen;
}

obstacle layer_builder::rotation_obstacle(int index, const cache_view *cache) const {
    const llama_layer &layer = model.layers[index];
    const ggml_tensor *keys = stored(index, cache, false), *values = stored(index, cache, true);
    const cache_rotations spread = rotations_of(*cache, index);
    const auto has_size = [](const ggml_tensor *transform, int size) { return !transform || transform->ne[0] == size; };
    const bool reads_cache = cache_format_of(keys->type) && cache_format_of(values->type) &&
                             has_size(spread.keys, key_spread) && has_size(spread.values, value_spread);
    const bool is_scaled = ext_factor != 0.0f || freq_scale != 1.0f || attn_factor != 1.0f;
    const bool fits = n_embd_head_k == attention_head && n_embd_head_v == attention_head &&
                      n_head <= max_attention_group * n_head_kv && is_plain_f32(layer.attn_q_norm) &&
                      is_plain_f32(layer.attn_k_norm);
    return first_of({
        {!cparams.flash_attn || keys->ne[2] % attention_tile != 0, obstacle::no_flash_attention},
        {!reads_cache, obstacle::cache_type},
        {is_scaled || rope_type != LLAMA_ROPE_TYPE_IMROPE, obstacle::scaled_rope},
        {!fits, obstacle::attention_shape},
    });
}

// The output projection's quantiser joins the parts.
bool layer_builder::attends_itself(int index, const cache_view *cache, int64_t tokens) const {
    const matrix output = {model.layers[index].wo, model.layers[index].wo_s};
    // While upstream probes for flash attention, it has to see its own node.
    if (cparams.auto_fa) {
        return false;
    }
    const bool is_allowed =
        allows(feature::attention, is_ours(output, 1) ? rotation_obstacle(index, cache) : obstacle::unfit_output);
    own.attends_itself = own.attends_itself.value_or(true) && is_allowed;
    return is_allowed && is_ours(output, tokens);
}

ggml_tensor *layer_builder::rotate_and_store(projections in, int index, cache_view *cache, ggml_tensor *positions) {
    const llama_layer &layer = model.layers[index];
    ggml_tensor *keys = stored(index, cache, false), *values = stored(index, cache, true);
    const cache_rotations spread = rotations_of(*cache, index);
    // We read none of these, but upstream may fill them, and they need memory for that.
    for (ggml_tensor *unread : {cache->get_v_idxs(), spread.keys, spread.values}) {
        if (unread && !cache->runs) {
            ggml_build_forward_expand(gf, unread);
        }
    }

    rotate_op rotate = {};
    rotate.heads = in.query_and_gate ? int32_t(n_head) : 0;
    rotate.kv_heads = int32_t(n_head_kv);
    rotate.tokens = int32_t(in.key->ne[1]);
    rotate.rotated = int32_t(n_rot);
    std::copy_n(hparams.rope_sections.begin(), 4, rotate.sections);
    rotate.frequency_step = std::pow(freq_base, -2.0f / n_rot);
    rotate.epsilon = norm_rms_eps;
    rotate.spreads_keys = spread.keys, rotate.spreads_values = spread.values;
    rotate.formats = formats_of(keys, values);
    ggml_tensor *query = node(rotate,
                              {in.query_and_gate, in.key, in.value, layer.attn_q_norm, layer.attn_k_norm, positions,
                               cache->get_k_idxs(), keys->view_src, values->view_src},
                              {attention_head, std::max(rotate.heads, 1), rotate.tokens});
    return ggml_set_name(query, "ambient_rotate");
}

ggml_tensor *layer_builder::our_attention(ggml_tensor *query, int index, cache_view *cache) {
    ggml_tensor *keys = stored(index, cache, false), *values = stored(index, cache, true);
    attend_op attend = {};
    attend.heads = int32_t(n_head);
    attend.kv_heads = int32_t(n_head_kv);
    attend.streams = int32_t(cache->runs ? cache->runs->ne[1] : keys->ne[3]);
    attend.tokens = cache->runs ? cache->longest_run : int32_t(query->ne[2]) / attend.streams;
    attend.keys = int32_t(keys->ne[2]);
    // Parts without a tile would add exact zeros, so leaving them out changes nothing.
    attend.parts = attend.tokens > narrow_columns
                       ? attend_op::wide_parts(attend.heads, attend.kv_heads, attend.tokens, attend.streams)
                       : std::min(max_attention_parts, attend.keys / attention_tile);
    attend.window = is_drafter ? options().draft_window : 0;
    attend.scale = score_scale();
    ggml_tensor *parts = node(attend, {query, keys, values, mask_of(*cache), cache->runs},
                              {sizeof(attention_part) / sizeof(float), attend.parts, n_head * query->ne[2]});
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

ggml_tensor *layer_builder::upstream_attention(projections in, int index, cache_view *cache, ggml_tensor *positions) {
    const llama_layer &layer = model.layers[index];
    return build_attn(cache, nullptr, nullptr, nullptr,
                      rotated(heads(in.query_and_gate, n_head), layer.attn_q_norm, positions),
                      rotated(heads(in.key, n_head_kv), layer.attn_k_norm, positions), heads(in.value, n_head_kv),
                      nullptr, nullptr, nullptr, score_scale(), index);
}

void layer_builder::store_keys_and_values(ggml_tensor *stream, int index, cache_view *cache, ggml_tensor *positions) {
    const llama_layer &layer = model.layers[index];
    pending_input normed = {prologue::rms_norm, stream, nullptr, layer.attn_norm};
    const auto both = project(normed, {{layer.wk, layer.wk_s}, {layer.wv, layer.wv_s}});
    if (attends_itself(index, cache, 1)) {
        return ggml_build_forward_expand(gf, rotate_and_store({nullptr, both[0], both[1]}, index, cache, positions));
    }
    // A quantised cache has a rotation of its own.
    const auto spread = [&](ggml_tensor *x, ggml_tensor *rotation) {
        return rotation ? llama_mul_mat_hadamard(ctx0, x, rotation) : x;
    };
    const cache_rotations rotations = rotations_of(*cache, index);
    ggml_tensor *keys = spread(rotated(heads(both[0], n_head_kv), layer.attn_k_norm, positions), rotations.keys);
    ggml_tensor *values = spread(heads(both[1], n_head_kv), rotations.values);
    ggml_build_forward_expand(gf, cache->mctx->cpy_k(ctx0, keys, cache->get_k_idxs(), index));
    ggml_build_forward_expand(gf, cache->mctx->cpy_v(ctx0, values, cache->get_v_idxs(), index));
}

ggml_tensor *layer_builder::attention(ggml_tensor *stream, int index, cache_view *cache, ggml_tensor *positions) {
    const llama_layer &layer = model.layers[index];
    pending_input normed = {prologue::rms_norm, stream, nullptr, layer.attn_norm};
    const auto qkv = project(normed, {{layer.wq, layer.wq_s}, {layer.wk, layer.wk_s}, {layer.wv, layer.wv_s}});
    const projections in = {qkv[0], qkv[1], qkv[2]};
    pending_input gated = {prologue::attention_gate, nullptr, in.query_and_gate};
    const int64_t tokens = stream->ne[1];
    if (!attends_itself(index, cache, tokens)) {
        GGML_ASSERT(!cache->runs);
        gated.x = upstream_attention(in, index, cache, positions);
    } else {
        gated.kind = prologue::attention_join;
        gated.is_spread = rotations_of(*cache, index).values;
        gated.x = our_attention(rotate_and_store(in, index, cache, positions), index, cache);
    }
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
