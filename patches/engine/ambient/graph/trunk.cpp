// The qwen35 trunk: embedding, recurrent and attention layers, head.
#include "ambient/graph/graphs.h"
#include "ambient/graph/layers.h"
#include "ambient/state/memory.h"

namespace ambient {
namespace {

class control_input : public llm_graph_input_i {
  public:
    control_input(ggml_tensor *tensor, const memory_context *context) : tensor(tensor), context(context) {}

    void set_input(const llama_ubatch *) override {
        GGML_ASSERT(context->controls.size() * sizeof(sequence_control) == ggml_nbytes(tensor));
        ggml_backend_tensor_set(tensor, context->controls.data(), 0, ggml_nbytes(tensor));
    }

    bool can_reuse(const llm_graph_params &params) override {
        context = static_cast<const memory_context *>(params.mctx);
        return true;
    }

  private:
    ggml_tensor *const tensor;
    const memory_context *context;
};

// Upstream's input for a hybrid memory, less what ours has no use for: the recurrent rows, and a mask without memory.
class attention_input : public llm_graph_input_i {
  public:
    explicit attention_input(llm_graph_input_ptr hybrid) : hybrid(std::move(hybrid)) {}

    void set_input(const llama_ubatch *ubatch) override {
        auto &both = static_cast<llm_graph_input_mem_hybrid &>(*hybrid);
        both.get_attn()->mctx = both.mctx->get_attn();
        both.get_attn()->set_input(ubatch);
    }

    bool can_reuse(const llm_graph_params &params) override { return hybrid->can_reuse(params); }

  private:
    const llm_graph_input_ptr hybrid;
};

// Whether a graph leaves its logits on the card. A sampler finds a row there by its place in the batch.
bool sifts(const llm_graph_params &params) {
    const auto &sifting = params.cparams.ambient->sifting;
    const auto *memory = dynamic_cast<const memory_context *>(params.mctx);
    return sifting && sifting->is_wanted && memory && memory->is_whole_batch && params.samplers.empty() &&
           params.n_outputs == params.ubatch.n_tokens && params.n_outputs <= sieve::most_rows;
}

// Tells the sieve which logits its rows stand for; null in a graph that does not sift.
class sieve_input : public llm_graph_input_i {
  public:
    sieve_input(sieve &sifting, const ggml_tensor *logits) : sifting(sifting), logits(logits) {}

    void set_input(const llama_ubatch *) override { sifting.hold(logits); }
    bool can_reuse(const llm_graph_params &params) override { return sifts(params) == (logits != nullptr); }

  private:
    sieve &sifting;
    const ggml_tensor *const logits;
};

class trunk : public layer_builder {
  public:
    trunk(const llama_model &model, const llm_graph_params &params)
        : layer_builder(model, params), own_memory(dynamic_cast<const memory_context *>(mctx)) {
        ggml_tensor *stream = embeddings();
        cache_view cache = memory_inputs();
        ggml_tensor *positions = uploaded(build_inp_pos());
        for (int index = 0; index < n_layer; index++) {
            res->t_layer_inp[index] = stream;
            stream = hparams.is_recr(index) ? delta_net(stream, index) : attention(stream, index, &cache, positions);
            stream = build_cvec(feed_forward(stream, index), index);
        }
        head(stream);
        rank(sifts(params));
        finish_uploads();
        // Last, since any later wait for this backend would be one for the drafter too.
        if (reads_drafts) {
            res->add_input(
                std::make_unique<round_input>(own.round, [reader = backend](draft_round &round, const llama_ubatch &) {
                    round.await_on_device(reader);
                }));
        }
    }

  private:
    struct projections {
        ggml_tensor *qkv;
        ggml_tensor *alpha;
        ggml_tensor *beta;
    };

    const memory_context *const own_memory;
    llm_graph_input_mem_hybrid *memory = nullptr;
    ggml_tensor *control = nullptr;
    bool reads_drafts = false;    // from the card
    int32_t recurrent_layers = 0; // built so far

    ggml_tensor *embeddings() {
        const bool is_changed = is_adapted({model.tok_embd, nullptr}) || hparams.n_embd_inp() != n_embd ||
                                hparams.f_embedding_scale != 0.0f;
        const bool is_plain =
            is_text(ubatch) && allows(feature::embedding, unless(!is_changed, obstacle::adapted_table));
        reads_drafts = is_plain && is_round && can_fetch(feature::embedding, model.tok_embd);
        if (reads_drafts) {
            return embed_with_drafts(model.tok_embd);
        }
        // First, since the other inputs read the tokens.
        res->add_input(std::make_unique<round_input>(own.round, [](draft_round &round, const llama_ubatch &batch) {
            round.replace_placeholders(batch.token, batch.seq_id, batch.pos, batch.n_tokens);
        }));
        ggml_tensor *ours = is_plain ? embed_on_device(model.tok_embd, {0, n_tokens}) : nullptr;
        return ours ? ours : build_inp_embd(model.tok_embd);
    }

    cache_view memory_inputs() {
        if (own_memory) {
            add_control();
        }
        if (is_bundle) {
            return bundle_inputs(own_memory->get_attn(), own_memory->memory.get_mem_attn()->get_size());
        }
        memory = build_inp_mem_hybrid();
        if (own_memory) {
            GGML_ASSERT(res->inputs.back().get() == memory);
            res->inputs.back() = std::make_unique<attention_input>(std::move(res->inputs.back()));
        }
        return cache_inputs(*memory->get_attn(), mask());
    }

    void add_control() {
        control = ggml_new_tensor_2d(ctx0, GGML_TYPE_I32, sizeof(sequence_control) / sizeof(int32_t),
                                     is_bundle ? bundle->count : ubatch.n_seqs);
        ggml_set_input(ggml_set_name(control, "ambient_control"));
        res->add_input(std::make_unique<control_input>(control, own_memory));
        control = uploaded(control);
    }

    ggml_tensor *mask() {
        if (!own_memory || !can_mask()) {
            return nullptr;
        }
        return own_mask(mask_of(*memory->get_attn()), *own_memory->memory.get_mem_attn());
    }

    ggml_tensor *delta_net(ggml_tensor *stream, int index) {
        const llama_layer &layer = model.layers[index];
        pending_input normed = {prologue::rms_norm, stream, nullptr, layer.attn_norm};
        const auto out = project(normed, {{layer.wqkv, layer.wqkv_s}, {layer.wqkv_gate, layer.wqkv_gate_s}}, nullptr,
                                 {{layer.ssm_alpha, layer.ssm_alpha_s}, {layer.ssm_beta, layer.ssm_beta_s}});
        const projections in = {out[0], out[2], out[3]};
        pending_input gated = {prologue::gated_norm,
                               own_memory ? our_recurrence(in, index) : upstream_recurrence(in, index), out[1],
                               layer.ssm_norm};
        return project(gated, {{layer.ssm_out, layer.ssm_out_s}}, stream)[0];
    }

    ggml_tensor *our_recurrence(projections in, int index) {
        const llama_layer &layer = model.layers[index];
        recur_op op = {};
        op.layout = own_memory->memory.layout;
        op.layer = recurrent_layers++;
        op.tokens = is_bundle ? bundle->longest : int32_t(ubatch.n_seq_tokens);
        op.sequences = int32_t(control->ne[1]);
        op.floor =
            adds_epsilon_to_squares ? length_floor{norm_rms_eps, 0} : length_floor{0, norm_rms_eps * norm_rms_eps};
        ggml_tensor *out = node(op,
                                {in.qkv, in.alpha, in.beta, layer.ssm_conv1d, layer.ssm_dt, layer.ssm_a, control,
                                 own_memory->memory.caches[op.layer]},
                                {hparams.ssm_d_inner, n_tokens, 1});
        return ggml_set_name(out, "ambient_recur");
    }

    ggml_tensor *upstream_recurrence(projections in, int index) {
        const llama_layer &layer = model.layers[index];
        llm_graph_input_rs *rows = memory->get_recr();
        const int64_t tokens = ubatch.n_seq_tokens, sequences = ubatch.n_seqs, channels = in.qkv->ne[0];
        const int64_t size = hparams.ssm_d_state, key_heads = hparams.ssm_n_group, value_heads = hparams.ssm_dt_rank;

        ggml_tensor *window = build_conv_state(rows, rows->mctx->get_r_l(index),
                                               ggml_reshape_3d(ctx0, in.qkv, channels, tokens, sequences),
                                               layer.ssm_conv1d->ne[0], channels, index);
        ggml_tensor *states = rows->mctx->get_s_l(index);
        ggml_tensor *state = build_rs(rows, states, hparams.n_embd_s(), sequences);
        ggml_tensor *mixed = ggml_silu(ctx0, ggml_ssm_conv(ctx0, window, layer.ssm_conv1d));
        const auto heads = [&](int64_t first, int64_t count) {
            const size_t bytes = size * sizeof(float);
            return ggml_view_4d(ctx0, mixed, size, count, tokens, sequences, bytes, mixed->nb[1], mixed->nb[2],
                                first * bytes);
        };
        const auto unit = [&](int64_t first) { return unit_heads(*this, heads(first, key_heads), value_heads); };
        const auto per_head = [&](ggml_tensor *x) {
            return ggml_reshape_4d(ctx0, x, 1, value_heads, tokens, sequences);
        };

        ggml_tensor *log_decay =
            ggml_mul(ctx0, ggml_softplus(ctx0, ggml_add(ctx0, in.alpha, layer.ssm_dt)), layer.ssm_a);
        ggml_tensor *out =
            build_recurrent_attn(rows, states, unit(0), unit(key_heads), heads(2 * key_heads, value_heads),
                                 per_head(log_decay), per_head(ggml_sigmoid(ctx0, in.beta)),
                                 ggml_reshape_4d(ctx0, state, size, size, value_heads, sequences), index);
        return ggml_is_contiguous(out) ? ggml_reshape_2d(ctx0, out, hparams.ssm_d_inner, n_tokens)
                                       : ggml_cont_2d(ctx0, out, hparams.ssm_d_inner, n_tokens);
    }

    void head(ggml_tensor *stream) {
        ggml_tensor *outputs = n_outputs == n_tokens ? stream : ggml_get_rows(ctx0, stream, build_inp_out_ids());
        pending_input normed = {prologue::rms_norm, outputs, nullptr, model.output_norm};
        if (cparams.embeddings) {
            res->t_embd = compute(normed);
            ggml_build_forward_expand(gf, res->t_embd);
        }
        if (cparams.embeddings_nextn) {
            pending_input every_row = {prologue::rms_norm, stream, nullptr, model.output_norm};
            res->t_h_nextn = compute(cparams.embeddings_nextn_masked ? normed : every_row);
            ggml_build_forward_expand(gf, res->t_h_nextn);
        }
        res->t_logits = project(normed, {{model.output, model.output_s}})[0];
        cb(res->t_logits, "result_output", -1);
        ggml_build_forward_expand(gf, res->t_logits);
    }

    void rank(bool is_sifted) {
        ggml_tensor *logits = res->t_logits;
        const int32_t tokens = int32_t(logits->ne[0]), rows = int32_t(logits->ne[1]);
        const auto add = [&](const auto &op, std::vector<ggml_tensor *> sources, const char *name) {
            ggml_build_forward_expand(gf, ggml_set_name(node(op, sources, {1, 1, 1}), name));
        };
        if (const auto [scores, chosen] = own.round ? own.round->nominated() : nominations(); chosen && rows > 0) {
            const token_groups vocabulary = {tokens, int32_t(chosen->ne[1])};
            add(nominate_op{vocabulary, rows, int32_t(chosen->ne[0]), nullptr, nullptr, nullptr},
                {logits, scores, chosen}, "ambient_nominate");
        }
        if (is_sifted) {
            add(sift_op{own.sifting->rows(), tokens, rows, nullptr}, {logits}, "ambient_sift");
            ggml_set_output(logits);
            res->t_logits = nullptr; // so they are not copied to the host
        }
        if (own.sifting) {
            res->add_input(std::make_unique<sieve_input>(*own.sifting, is_sifted ? logits : nullptr));
        }
    }
};

} // namespace

std::unique_ptr<llm_graph_context> build_graph(const llama_model &model, const llm_graph_params &params) {
    if (!params.cparams.ambient->device) {
        return nullptr;
    }
    std::unique_ptr<llm_graph_context> built = params.gtype == LLM_GRAPH_TYPE_DECODER_MTP
                                                   ? build_mtp_graph(model, params)
                                                   : std::make_unique<trunk>(model, params);
    params.cparams.ambient->kept.note_built(params);
    return built;
}

} // namespace ambient
