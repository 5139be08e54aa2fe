// The qwen35 MTP drafter's graphs: entering rows into its cache, one draft step, and a chain of greedy steps.
#include "ambient/graph/graphs.h"
#include "ambient/graph/layers.h"
#include "llama-kv-cache.h"

namespace ambient {
namespace {

constexpr int64_t position_planes = 4;

// Each run has its own four planes of positions, so that it can take them as a view.
class drafter_input : public llm_graph_input_i {
  public:
    drafter_input(ggml_context *ctx, ggml_backend_t backend, const draft_round *round, int64_t width, int64_t count)
        : tokens(ggml_new_tensor_1d(ctx, GGML_TYPE_I32, count)),
          hidden(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, width, count)),
          positions(ggml_new_tensor_1d(ctx, GGML_TYPE_I32, position_planes * count)), backend(backend), round(round),
          zeros(width) {
        for (ggml_tensor *input : {tokens, hidden, positions}) {
            ggml_set_input(input);
        }
    }

    void set_input(const llama_ubatch *ubatch) override {
        if (tokens->buffer) {
            ggml_backend_tensor_set(tokens, ubatch->token, 0, ggml_nbytes(tokens));
        }
        if (hidden->buffer) {
            upload_hidden(*ubatch);
        }
        std::vector<int32_t> planes(ggml_nelements(positions));
        for (const rows run : runs) {
            for (int64_t plane = 0; plane + 1 < position_planes; plane++) { // text leaves the last at zero
                std::copy_n(ubatch->pos + run.first, run.count,
                            &planes[position_planes * run.first + plane * run.count]);
            }
        }
        ggml_backend_tensor_set(positions, planes.data(), 0, ggml_nbytes(positions));
    }

    bool can_reuse(const llm_graph_params &) override { return true; }

    ggml_tensor *const tokens, *const hidden, *const positions;
    std::vector<rows> runs;
    int64_t unread_rows = 0; // the last of `hidden`

  private:
    ggml_backend_t const backend;
    const draft_round *const round; // null where upstream's loop drafts
    const std::vector<float> zeros;

    const float *source(const llama_ubatch &ubatch, int64_t row) const {
        if (ubatch.embd) {
            return ubatch.embd + row * hidden->ne[0];
        }
        const float *given = round ? round->hidden_state(ubatch.seq_id[row][0], ubatch.pos[row]) : nullptr;
        return given ? given : zeros.data();
    }

    // A prompt's rows go to the card from where they lie, once the previous batch has stopped using this memory.
    void upload_hidden(const llama_ubatch &ubatch) const {
        const int64_t count = hidden->ne[1] - unread_rows, width = hidden->ne[0];
        if (ggml_backend_buffer_is_host(hidden->buffer)) {
            for (int64_t row = 0; row < count; row++) {
                ggml_backend_tensor_set(hidden, source(ubatch, row), row * hidden->nb[1], hidden->nb[1]);
            }
            return;
        }
        ggml_backend_synchronize(backend);
        for (int64_t first = 0, end = 1; first < count; first = end++) {
            while (end < count && source(ubatch, end) == source(ubatch, end - 1) + width) {
                end++;
            }
            ggml_backend_tensor_set_async(backend, hidden, source(ubatch, first), first * hidden->nb[1],
                                          (end - first) * hidden->nb[1]);
        }
        ggml_backend_synchronize(backend);
    }
};

class mtp_graph : public layer_builder {
  public:
    mtp_graph(const llama_model &model, const llm_graph_params &params)
        : layer_builder(model, params), index(int(n_layer)), layer(model.layers[index]),
          shape(own.round && (is_bundle || n_outputs == 0) ? own.round->chained() : chain_shape()),
          input(static_cast<drafter_input *>(
              res->add_input(std::make_unique<drafter_input>(ctx0, backend, own.round, n_embd, n_tokens)))),
          cache(cache_and_mask()), positions(uploaded(input->positions)), hidden_states(given_hidden_states()) {
        const bool wants_every_row = cparams.embeddings_nextn && !cparams.embeddings_nextn_masked;
        res->add_input(std::make_unique<round_input>(own.round));
        if (shape.steps > 0) {
            chain();
        } else if ((n_outputs == 0 && !wants_every_row) || measures_chained()) {
            enter(mix_given(n_tokens), {0, n_tokens});
        } else {
            single_step(wants_every_row);
        }
        finish_uploads();
    }

  private:
    const int index;
    const llama_layer &layer;
    const chain_shape shape;
    drafter_input *const input;
    cache_view cache;
    ggml_tensor *const positions, *const hidden_states;

    // A drafter that chains its steps only enters a prompt's rows, and needs no memory for a mask or for their logits.
    bool measures_chained() const {
        return only_measures(ubatch) && enabled(feature::draft_chain) && own.attends_itself.value_or(false);
    }

    ggml_tensor *given_hidden_states() {
        if (ggml_tensor *upstreams = own.round ? nullptr : hidden_states_given_apart(*this)) {
            return upstreams;
        }
        return is_round ? uploaded(input->hidden) : device_input(input->hidden);
    }

    cache_view cache_and_mask() {
        if (is_bundle) {
            return bundle_inputs(static_cast<const llama_kv_cache_context *>(mctx),
                                 own.round->drafter_cache().get_size());
        }
        const llm_graph_input_attn_kv &upstreams = *build_attn_inp_kv();
        const bool masks = shape.steps > 0 && can_mask();
        return cache_inputs(upstreams, masks ? own_mask(mask_of(upstreams), own.round->drafter_cache()) : nullptr);
    }

    ggml_tensor *slice(ggml_tensor *all, rows run, int64_t each = 1) {
        return ggml_view_1d(ctx0, all, each * run.count, each * run.first * all->nb[0]);
    }

    ggml_tensor *columns_of(ggml_tensor *all, rows run) {
        return ggml_view_2d(ctx0, all, all->ne[0], run.count, all->nb[1], run.first * all->nb[1]);
    }

    int64_t first_step_row() const { return n_tokens - shape.steps * shape.sequences; }

    ggml_tensor *positions_of(rows run) {
        input->runs.push_back(run);
        return slice(positions, run, position_planes);
    }

    // A bundle's last runs are the rows of its steps.
    cache_view cache_of(rows run) {
        cache_view part = cache;
        if (is_bundle) {
            part.self_k_idxs = slice(cache.self_k_idxs, run);
            if (run.first >= first_step_row()) {
                part.runs = columns_of(cache.runs, {bundle->count - (n_tokens - run.first), run.count});
                part.longest_run = 1;
            }
        } else if (run.count < n_tokens) {
            part.self_k_idxs = slice(cache.self_k_idxs, run);
            part.self_v_idxs = slice(cache.self_v_idxs, run);
            mask_of(part) = columns_of(mask_of(cache), run);
        }
        return part;
    }

    ggml_tensor *table() const { return drafter_embedding(model); }

    ggml_tensor *embed(ggml_tensor *tokens) {
        return in_ordinary_basis(ctx0, model, table(), ggml_get_rows(ctx0, table(), tokens));
    }

    // Looking it up on the host would cut the graph in two.
    ggml_tensor *embed_draft(ggml_tensor *token) {
        return can_fetch(feature::draft_fetch, table()) ? fetch_embeddings(table(), token) : embed(token);
    }

    ggml_tensor *given_embeddings(rows run) {
        ggml_tensor *ours = embed_on_device(table(), run);
        return ours ? ours : embed(slice(input->tokens, run));
    }

    ggml_tensor *mix(ggml_tensor *embedded, ggml_tensor *hidden) {
        ggml_tensor *both = ggml_concat(ctx0, build_norm(embedded, layer.nextn.enorm, nullptr, LLM_NORM_RMS, index),
                                        build_norm(hidden, layer.nextn.hnorm, nullptr, LLM_NORM_RMS, index), 0);
        pending_input plain = {prologue::none, both};
        return project(plain, {{layer.nextn.eh_proj, layer.nextn.eh_proj_s}})[0];
    }

    ggml_tensor *mix_given(int64_t count) {
        return mix(given_embeddings({0, count}), columns_of(hidden_states, {0, count}));
    }

    ggml_tensor *final_norm(ggml_tensor *stream) {
        ggml_tensor *weight = layer.nextn.shared_head_norm ? layer.nextn.shared_head_norm : model.output_norm;
        return build_norm(stream, weight, nullptr, LLM_NORM_RMS, index);
    }

    obstacle head_obstacle(const matrix &candidate) const {
        if (!candidate.weight || !ggml_are_same_shape(candidate.weight, model.output)) {
            return obstacle::head_shape;
        }
        return unless(product_obstacle(candidate) == obstacle::none, obstacle::unfit_head);
    }

    // The target's ternary head is half the size of a drafter's own, and already on the device.
    matrix head() const {
        if (own.target && own.target != &model && enabled(product_of(n_outputs)) &&
            allows(feature::draft_head, head_obstacle({own.target->output, own.target->output_s}))) {
            return {own.target->output, nullptr};
        }
        return layer.nextn.shared_head_head ? matrix{layer.nextn.shared_head_head, layer.nextn.shared_head_head_s}
                                            : matrix{model.output, model.output_s};
    }

    ggml_tensor *logits(ggml_tensor *hidden) {
        pending_input plain = {prologue::none, hidden};
        return project(plain, {head()})[0];
    }

    ggml_tensor *likeliest_token(ggml_tensor *hidden, int32_t step) {
        ggml_tensor *chosen = own.round->nominated().chosen;
        if (chosen && !allows(feature::draft_vocabulary, head_obstacle(head()))) {
            chosen = nullptr;
        }
        ggml_tensor *scores = chosen ? project_chosen(hidden, head(), chosen) : logits(hidden);
        pick_op op = {};
        op.count = int32_t(scores->ne[0]);
        op.rows = shape.sequences;
        op.first_draft = step * shape.sequences;
        return ggml_set_name(node(op, {scores, chosen, own.round->drafted_ids()}, {op.rows, 1, 1}, GGML_TYPE_I32),
                             "ambient_pick");
    }

    // With one layer, a row that is not drafted from only has to leave its key and value.
    void enter(ggml_tensor *mixed, rows run) {
        cache_view part = cache_of(run);
        store_keys_and_values(mixed, index, &part, positions_of(run));
    }

    void single_step(bool wants_every_row) {
        ggml_tensor *outputs = build_inp_out_ids();
        ggml_tensor *stream = mix_given(n_tokens);
        stream = attention(stream, index, &cache, positions_of({0, n_tokens}));
        res->t_h_nextn =
            final_norm(feed_forward(wants_every_row ? stream : ggml_get_rows(ctx0, stream, outputs), index));
        res->t_logits = logits(wants_every_row ? ggml_get_rows(ctx0, res->t_h_nextn, outputs) : res->t_h_nextn);
        ggml_build_forward_expand(gf, res->t_logits);
    }

    void chain() {
        GGML_ASSERT(first_step_row() >= 0 && (is_bundle || ubatch.n_seqs_unq == 1));
        const rows before = {0, first_step_row()};
        rows run = {before.count, shape.sequences};
        input->unread_rows = (shape.steps - 1) * shape.sequences;
        ggml_tensor *given = mix_given(before.count + run.count), *token = nullptr, *hidden = nullptr;
        if (before.count > 0) {
            enter(columns_of(given, before), before);
        }
        for (int32_t step = 0; step < shape.steps; step++, run.first += run.count) {
            cache_view part = cache_of(run);
            ggml_tensor *stream = token ? mix(embed_draft(token), hidden) : columns_of(given, run);
            hidden = final_norm(feed_forward(attention(stream, index, &part, positions_of(run)), index));
            token = likeliest_token(hidden, step);
            ggml_build_forward_expand(gf, token);
        }
    }
};

} // namespace

std::unique_ptr<llm_graph_context> build_mtp_graph(const llama_model &model, const llm_graph_params &params) {
    return params.ubatch.token ? std::make_unique<mtp_graph>(model, params) : nullptr;
}

} // namespace ambient
