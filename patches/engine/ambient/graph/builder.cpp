#include "ambient/graph/builder.h"

#include "ambient/graph/placement.h"
#include "ambient/ops/process.h"
#include "ambient/ops/switches.h"

namespace ambient {
namespace {

feature product_feature(int64_t columns) { return columns <= invariant_columns ? feature::matvec : feature::gemm; }

int64_t columns_of(const pending_input &input) { return (input.gate ? input.gate : input.x)->ne[1]; }

std::optional<weight_format> dense_format(const ggml_tensor *weight) {
    constexpr std::pair<ggml_type, weight_format> formats[] = {{GGML_TYPE_Q4_0, weight_format::q4_0},
                                                               {GGML_TYPE_Q8_0, weight_format::q8_0},
                                                               {GGML_TYPE_Q4_K, weight_format::q4_k},
                                                               {GGML_TYPE_Q6_K, weight_format::q6_k}};
    for (const auto &[type, format] : formats) {
        if (weight->type == type && weight->ne[0] % chunk_weights == 0) {
            return format;
        }
    }
    return std::nullopt;
}

} // namespace

builder::builder(const llama_model &model, const llm_graph_params &params)
    : llm_build_delta_net_base(params), model(model), is_drafter(params.gtype == LLM_GRAPH_TYPE_DECODER_MTP),
      own(*params.cparams.ambient), backend(backend_of(sched, own.device)),
      bundle(static_cast<bundle_input *>(res->add_input(std::make_unique<bundle_input>(mctx)))),
      is_bundle(bundle->count > 0), is_round(is_bundle || n_tokens <= narrow_columns) {
    // A wide batch's inputs are better filled while the one before it runs.
    if (is_round && enabled(feature::uploads)) {
        uploads = std::make_unique<uploads_input>(backend);
    }
    // ggml files a captured CUDA graph under its first node's address. Moving that by the shape keeps one for each, so
    // a prompt or another set of drafts does not discard the round's.
    if (is_round && enabled(feature::captures)) {
        constexpr int64_t places = 1021;
        ggml_new_buffer(ctx0, GGML_MEM_ALIGN * (1 + (n_tokens + (invariant_columns + 1) * bundle->count) % places));
    }
}

ggml_tensor *builder::device_input(ggml_tensor *tensor) {
    ggml_set_input(tensor);
    ggml_backend_sched_set_tensor_backend(sched, tensor, backend);
    return tensor;
}

ggml_tensor *builder::uploaded(ggml_tensor *input) {
    if (!uploads || !(input->flags & GGML_TENSOR_FLAG_INPUT)) {
        return input;
    }
    // No node reads it now, but it needs memory.
    ggml_build_forward_expand(gf, input);
    return uploads->pairs.emplace_back(input, device_input(ggml_dup_tensor(ctx0, input))).second;
}

void builder::finish_uploads() {
    if (uploads) {
        res->add_input(std::move(uploads));
    }
}

std::optional<fold> builder::folding(const ggml_tensor *weight) const {
    return fold_of(own.target && weight == own.target->output ? *own.target : model, weight);
}

bool builder::is_adapted(const matrix &candidate) const {
    return candidate.scale || std::any_of(loras->begin(), loras->end(), [&](const auto &adapter) {
               return adapter.first->get_weight(candidate.weight) != nullptr;
           });
}

// The report's features of the graph are about the model's alone.
bool builder::allows(feature which, const char *obstacle) const {
    return is_drafter && !(only(which) & draft_features) ? enabled(which) && !obstacle
                                                         : own.features.allow(which, obstacle);
}

const char *builder::product_obstacle(const matrix &candidate, int64_t columns) const {
    const std::optional<fold> folded = folding(candidate.weight);
    if (!enabled(product_feature(columns))) {
        return switched_off;
    }
    if (!folded) {
        return "a weight is not folded PTQ1_0 or PQ2_0";
    }
    if ((folded->block_size != 1024 && folded->block_size != 4096) ||
        (folded->head_size != 0 && folded->head_size != delta_head)) {
        return "it needs Hadamard blocks of 1024 or 4096, and heads of 128";
    }
    if (!is_resident(model, candidate.weight)) {
        return "a weight is on another device than the layers";
    }
    return is_adapted(candidate) ? "a weight has an adapter or a scale" : nullptr;
}

// Whether this is one of a drafter's own matrices, and our product takes it.
bool builder::is_dense(const matrix &candidate) const {
    if (!is_drafter || candidate.weight == model.output ||
        candidate.weight == model.layers[n_layer].nextn.shared_head_head) {
        return false;
    }
    const bool fits = dense_format(candidate.weight) && !is_rotated(model, candidate.weight);
    const char *obstacle = !fits ? "it needs Q4_0, Q8_0, Q4_K or Q6_K weights, and widths in multiples of 1024"
                           : is_adapted(candidate) ? "a weight has an adapter or a scale"
                                                   : nullptr;
    // The processor keeps some types in an order of its own, for kernels that are faster there. That is no loss.
    return allows(feature::draft_layer, obstacle) && is_resident(model, candidate.weight);
}

fold builder::input_form(const matrix &reader) const {
    const std::optional<fold> folded = folding(reader.weight);
    return folded ? *folded : fold{*dense_format(reader.weight), 0, nullptr, 0, 0};
}

// What keeps a weight from the one product keeps it from the other, whichever width meets it first.
bool builder::is_ours(const matrix &candidate, int64_t columns) const {
    if (!folding(candidate.weight) && is_dense(candidate)) {
        return columns <= narrow_columns;
    }
    const bool narrow = allows(feature::matvec, product_obstacle(candidate, 1));
    const bool wide = allows(feature::gemm, product_obstacle(candidate, invariant_columns + 1));
    return columns <= invariant_columns ? narrow : wide;
}

bool builder::is_plain_f32(const ggml_tensor *weight) const {
    return weight->type == GGML_TYPE_F32 && is_resident(model, weight);
}

bool builder::fuses(const pending_input &input) const {
    const feature needed = input.kind == prologue::rms_norm ? feature::fuse_norm
                           : input.kind == prologue::swiglu ? feature::fuse_swiglu
                                                            : feature::fuse_gate;
    const bool fits = (!input.weight || is_plain_f32(input.weight)) &&
                      (input.kind != prologue::gated_norm || input.weight->ne[0] == delta_head) &&
                      (input.kind != prologue::attention_gate || n_embd_head_v == attention_head);
    return input.kind == prologue::none ||
           allows(needed, fits ? nullptr : "it needs F32 norms and heads of the usual size");
}

// The quantiser reads the side matrices once for every few columns, which does not pay in a wide batch.
bool builder::takes_side(const pending_input &input, const std::vector<matrix> &side) const {
    return side.size() == 2 && input.kind == prologue::rms_norm && fuses(input) &&
           columns_of(input) <= invariant_columns && ggml_are_same_shape(side[0].weight, side[1].weight) &&
           std::all_of(side.begin(), side.end(), [&](const matrix &thin) {
               const ggml_type type = thin.weight->type;
               return type == side[0].weight->type && (type == GGML_TYPE_BF16 || type == GGML_TYPE_F32) &&
                      is_resident(model, thin.weight) && !is_adapted(thin);
           });
}

ggml_tensor *builder::compute(pending_input &input) {
    if (input.computed) {
        return input.computed;
    }
    ggml_tensor *x = input.x;
    const int64_t width = x->ne[0], columns = x->ne[1];
    switch (input.kind) {
    case prologue::none:
        break;
    case prologue::rms_norm:
        x = build_norm(x, input.weight, nullptr, LLM_NORM_RMS, -1);
        break;
    case prologue::swiglu:
        x = ggml_swiglu_split(ctx0, input.gate, x);
        break;
    case prologue::gated_norm:
        x = ggml_reshape_3d(ctx0, x, input.weight->ne[0], width / input.weight->ne[0], columns);
        x = ggml_reshape_2d(ctx0, build_norm(x, input.weight, nullptr, LLM_NORM_RMS, -1), width, columns);
        x = ggml_swiglu_split(ctx0, input.gate, x);
        break;
    case prologue::attention_gate: {
        const size_t head_bytes = n_embd_head_v * sizeof(float);
        ggml_tensor *gate = ggml_view_3d(ctx0, input.gate, n_embd_head_v, n_head, columns, 2 * head_bytes,
                                         input.gate->nb[1], head_bytes);
        x = ggml_mul(ctx0, x, ggml_sigmoid(ctx0, ggml_cont_2d(ctx0, gate, width, columns)));
        break;
    }
    case prologue::attention_join:
        GGML_ABORT("only the quantiser joins attention parts");
    }
    return input.computed = x;
}

ggml_tensor *builder::quantise(pending_input &input, const std::vector<matrix> &readers,
                               const std::vector<matrix> &side) {
    const pending_input source = fuses(input) ? input : pending_input{prologue::none, compute(input)};
    const fold folded = input_form(readers[0]);
    quantise_op op = {};
    op.kind = source.kind;
    op.format = folded.format;
    op.width = int32_t(readers[0].weight->ne[0]);
    op.columns = int32_t(columns_of(input));
    op.hadamard = int32_t(folded.block_size);
    op.key_heads = int32_t(folded.key_heads);
    op.parts = source.kind == prologue::attention_join ? int16_t(source.x->ne[1]) : 0;
    op.prefetch_kib = int16_t(is_round ? options().prefetch_kib : 0);
    op.epsilon = norm_rms_eps;

    ggml_tensor *first = side.empty() ? nullptr : side[0].weight, *second = side.empty() ? nullptr : side[1].weight;
    const int64_t floats =
        op_traits<quantise_op>::record_bytes(op) / sizeof(float) + (first ? 2 * first->ne[1] * op.columns : 0);
    std::vector<ggml_tensor *> sources = {source.x, source.gate, source.weight, folded.signs, first, second};
    for (size_t i = 0; op.prefetch_kib > 0 && i < readers.size(); i++) {
        sources.push_back(readers[i].weight);
    }
    return ggml_set_name(node(op, sources, {floats, 1, 1}), "ambient_quantise");
}

std::vector<ggml_tensor *> builder::multiply(ggml_tensor *quantised, const std::vector<matrix> &matrices,
                                             int64_t columns, ggml_tensor *residual, ggml_tensor *chosen) {
    project_op op = {};
    op.format = input_form(matrices[0]).format;
    op.width = int32_t(matrices[0].weight->ne[0]);
    op.columns = int32_t(columns);
    std::vector<ggml_tensor *> sources = {nullptr, nullptr, nullptr, quantised, residual, chosen};
    for (size_t i = 0; i < matrices.size(); i++) {
        sources[i] = matrices[i].weight;
        op.stack.rows[i] = int32_t(chosen ? ggml_nelements(chosen) : matrices[i].weight->ne[1]);
    }
    ggml_tensor *all = ggml_set_name(node(op, sources, {op.total_rows(), columns, 1}), "ambient_project");
    // Straight away, so that the quantised input is released before anything else is computed.
    ggml_build_forward_expand(gf, all);
    if (matrices.size() == 1) {
        return {all};
    }
    std::vector<ggml_tensor *> results;
    for (size_t i = 0, offset = 0; i < matrices.size(); offset += ggml_nbytes(results[i++])) {
        results.push_back(ggml_view_2d(ctx0, all, op.stack.rows[i], columns, op.stack.rows[i] * sizeof(float), offset));
    }
    return results;
}

std::vector<ggml_tensor *> builder::project(pending_input &input, const std::vector<matrix> &matrices,
                                            ggml_tensor *residual, const std::vector<matrix> &side) {
    const int64_t columns = columns_of(input);
    // Rows in fours keep every result aligned for the kernels that read it.
    const bool shared =
        enabled(feature::share) && std::all_of(matrices.begin(), matrices.end(), [&](const matrix &m) {
            return is_ours(m, columns) && m.weight->ne[1] % 4 == 0 && input_form(m) == input_form(matrices[0]);
        });
    const bool with_side = shared && takes_side(input, side);
    std::vector<ggml_tensor *> results;
    if (shared) {
        ggml_tensor *quantised = quantise(input, matrices, with_side ? side : std::vector<matrix>());
        results = multiply(quantised, matrices, columns, residual);
        for (size_t i = 0; with_side && i < side.size(); i++) {
            const int64_t rows = side[i].weight->ne[1];
            const size_t offset = ggml_nbytes(quantised) - (side.size() - i) * rows * columns * sizeof(float);
            results.push_back(ggml_view_2d(ctx0, quantised, rows, columns, rows * sizeof(float), offset));
        }
    }
    for (size_t i = results.size(); i < matrices.size(); i++) {
        const matrix &m = matrices[i];
        if (is_ours(m, columns)) {
            results.push_back(multiply(quantise(input, {m}, {}), {m}, columns, residual)[0]);
        } else {
            ggml_tensor *product = build_lora_mm(m.weight, compute(input), m.scale);
            results.push_back(residual ? ggml_add(ctx0, product, residual) : product);
        }
    }
    for (size_t i = 0; !with_side && i < side.size(); i++) {
        results.push_back(build_lora_mm(side[i].weight, compute(input), side[i].scale));
    }
    return results;
}

ggml_tensor *builder::project_chosen(ggml_tensor *columns, const matrix &whole, ggml_tensor *chosen) {
    pending_input plain = {prologue::none, columns};
    return multiply(quantise(plain, {whole}, {}), {whole}, columns->ne[1], nullptr, chosen)[0];
}

} // namespace ambient
