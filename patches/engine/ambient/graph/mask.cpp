// The attention mask, made on the card from the cells' positions. Upstream writes it on the host, which takes 3 ms for
// 512 tokens at a depth of 5,000, while the card waits.
#include "ambient/graph/layers.h"
#include "llama-kv-cache.h"

namespace ambient {

// Images are ordered in two dimensions, and a unified cache mixes sequences in one stream.
bool layer_builder::can_mask() const {
    const obstacle found = cparams.flash_attn ? causal_obstacle(model, cparams) : obstacle::no_flash_attention;
    return is_text(ubatch) && allows(feature::mask, found);
}

ggml_tensor *layer_builder::own_mask(const ggml_tensor *upstreams, const llama_kv_cache &cache) {
    const int64_t keys = upstreams->ne[0], tokens = upstreams->ne[1], streams = upstreams->ne[3];
    // Tensors that grew with each batch of a prompt would make ggml wait for the card and plan its memory anew.
    const int64_t room = n_tokens > narrow_columns ? std::max<int64_t>(cparams.n_ctx_seq, keys) : keys;
    ggml_tensor *positions = ggml_new_tensor_1d(ctx0, GGML_TYPE_I32, n_tokens + streams * room);
    ggml_set_input(positions);
    res->add_input(std::make_unique<filled_input>([=, &cache](const llama_ubatch &batch) {
        GGML_ASSERT(ggml_backend_buffer_is_host(positions->buffer));
        int32_t *next = std::copy_n(batch.pos, streams * tokens, static_cast<int32_t *>(positions->data));
        for (int64_t stream = 0; stream < streams; stream++) {
            const llama_kv_cells &cells = cache.get_cells(batch.seq_id[stream * tokens][0]);
            for (uint32_t cell = 0; cell < keys; cell++) {
                *next++ = cells.is_empty(cell) ? mask_op::empty_cell : cells.pos_get(cell);
            }
        }
    }));
    const mask_op op = {int32_t(keys), int32_t(tokens), int32_t(streams), nullptr, nullptr};
    ggml_tensor *all =
        ggml_set_name(node(op, {uploaded(positions)}, {room, n_tokens, 1}, GGML_TYPE_F16), "ambient_mask");
    // First of all nodes: placed amid the layers' results, it would cost twice its size.
    ggml_build_forward_expand(gf, all);
    return ggml_view_4d(ctx0, all, keys, tokens, 1, streams, upstreams->nb[1], upstreams->nb[2], upstreams->nb[3], 0);
}

} // namespace ambient
