#include "ambient/graph/builder.h"

#include "ambient/graph/placement.h"

namespace ambient {
namespace {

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

// The memory for all graphs is that of a wide one without positions. As a run it needs no mask, which would grow with
// the context. A batch that does need one makes ggml enlarge that memory.
std::unique_ptr<bundle_input> bundle_of(const llama_model &model, const llm_graph_params &params) {
    const context_state &own = *params.cparams.ambient;
    const bool as_run = only_measures(params.ubatch) && dynamic_cast<const bundled *>(params.mctx) &&
                        own.attends_itself.has_value() && can_bundle(model, params.cparams);
    return as_run ? std::make_unique<bundle_input>(int32_t(params.ubatch.n_tokens))
                  : std::make_unique<bundle_input>(params.mctx);
}

} // namespace

builder::builder(const llama_model &model, const llm_graph_params &params)
    : llm_build_delta_net_base(params), model(model), is_drafter(params.gtype == LLM_GRAPH_TYPE_DECODER_MTP),
      own(*params.cparams.ambient), backend(backend_of(sched, own.device)),
      bundle(static_cast<bundle_input *>(res->add_input(bundle_of(model, params)))), is_bundle(bundle->count > 0),
      is_round((is_bundle ? bundle->longest : n_tokens) <= narrow_columns) {
    // A wide batch's inputs are better filled while the one before it runs.
    if (is_round && enabled(feature::uploads)) {
        uploads = std::make_unique<uploads_input>(backend);
    }
    // ggml files a captured CUDA graph under its first node's address. Moving that by the shape keeps one for each,
    // even where the graph itself cannot be kept.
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

obstacle builder::product_obstacle(const matrix &candidate) const {
    const std::optional<fold> folded = folding(candidate.weight);
    if (!folded) {
        return obstacle::unfolded_weight;
    }
    return first_of({
        {folded->block_size != 512 && folded->block_size != 1024 && folded->block_size != 4096,
         obstacle::rotation_shape},
        {candidate.weight->ne[0] % chunk_weights != 0, obstacle::rotation_shape},
        {folded->head_size != 0 && folded->head_size != delta_head, obstacle::rotation_shape},
        {!is_resident(model, candidate.weight), obstacle::distant_weight},
        {candidate.scale != nullptr, obstacle::scaled_weight},
    });
}

// Whether this is one of a drafter's own matrices, and our product takes it.
bool builder::is_dense(const matrix &candidate) const {
    if (!is_drafter || candidate.weight == model.output ||
        candidate.weight == model.layers[n_layer].nextn.shared_head_head) {
        return false;
    }
    quantise_op to_halves = {};
    to_halves.format = weight_format::q8_0;
    if (!has_kernel(own.device, to_halves)) {
        return allows(feature::draft_layer, obstacle::no_dense_product);
    }
    const bool fits = dense_format(candidate.weight) && !is_rotated(model, candidate.weight);
    const obstacle found = fits ? unless(!is_adapted(candidate), obstacle::adapted_drafter) : obstacle::drafter_type;
    // The processor keeps some types in an order of its own, for kernels that are faster there. That is no loss.
    return allows(feature::draft_layer, found) && is_resident(model, candidate.weight);
}

fold builder::input_form(const matrix &reader) const {
    const std::optional<fold> folded = folding(reader.weight);
    return folded ? *folded : fold{*dense_format(reader.weight), 0, nullptr, 0, 0};
}

bool builder::is_ours(const matrix &candidate, int64_t columns) const {
    if (!folding(candidate.weight) && is_dense(candidate)) {
        return columns <= narrow_columns;
    }
    return !own.features.meet(product_obstacle(candidate)) && enabled(product_of(columns));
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
    const obstacle otherwise = needed == feature::fuse_norm ? obstacle::norm_type : obstacle::gate_shape;
    return input.kind == prologue::none || allows(needed, unless(fits, otherwise));
}

// The quantiser reads the side matrices once for every few columns, which does not pay in a wide batch.
bool builder::takes_side(const pending_input &input, const std::vector<matrix> &side) const {
    constexpr int most_columns = 192;
    return side.size() == 2 && input.kind == prologue::rms_norm && fuses(input) && input.columns() <= most_columns &&
           ggml_are_same_shape(side[0].weight, side[1].weight) &&
           std::all_of(side.begin(), side.end(), [&](const matrix &thin) {
               const ggml_type type = thin.weight->type;
               return type == side[0].weight->type && (type == GGML_TYPE_BF16 || type == GGML_TYPE_F32) &&
                      is_resident(model, thin.weight) && !thin.scale;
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

} // namespace ambient
