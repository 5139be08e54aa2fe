#include "ambient/graph/context.h"

#include "ambient/graph/placement.h"
#include "ambient/state/memory.h"
#include "llama-context.h"

namespace ambient {
namespace {

bool has_one_mtp_layer(const llama_model &model) {
    return model.hparams.n_layer_nextn == 1 && model.layers[model.hparams.n_layer()].nextn.eh_proj;
}

void prepare_sifting(context_state &state, const llama_model &model) {
    const bool fits = model.vocab.n_tokens() <= sifted_row::most_tokens;
    if (state.features.allow(feature::sift, unless(fits, obstacle::large_vocabulary))) {
        state.sifting = sieve::create(state.device);
        state.features.meet(unless(state.sifting != nullptr, obstacle::unlocked_logits));
    }
}

// A drafter that borrows the model's head multiplies by it as the model does, if the two share a device.
void borrow_kernels(context_state &state, const llama_model &drafter, const llama_context *lender) {
    if (lender && state_of(lender)->device == engine_device(drafter)) {
        state.device = engine_device(drafter);
        state.target = &lender->get_model();
    }
}

} // namespace

const context_handle &state_of(const llama_context *context) { return context->get_cparams().ambient; }

obstacle causal_obstacle(const llama_model &model, const llama_cparams &cparams) {
    return cparams.kv_unified ? obstacle::unified_cache
                              : unless(cparams.causal_attn && !model.hparams.use_alibi, obstacle::not_causal);
}

bool can_bundle(const llama_model &model, const llama_cparams &cparams) {
    context_state &state = *cparams.ambient;
    return state.features.allow(feature::bundles, causal_obstacle(model, cparams)) &&
           state.attends_itself.value_or(true);
}

llama_memory_i *adopt_context(const llama_model &model, const llama_memory_params &params,
                              const llama_cparams &cparams) {
    cparams.ambient = std::make_shared<context_state>();
    context_state &state = *cparams.ambient;
    const bool drafts = params.ctx_type == LLAMA_CONTEXT_TYPE_MTP;
    // The hand-over has a half in each context.
    const feature_set scope = drafts ? feature_sets::drafter : ~feature_sets::drafter | feature_sets::draft_hand_over;
    // A context without weights only measures, and on the fork its model does not look folded.
    state.features = findings(scope, /*logs*/ !is_empty(model));
    if (state.features.meet(unless(model.arch == LLM_ARCH_QWEN35, obstacle::not_qwen35))) {
        borrow_kernels(state, model, cparams.ctx_other);
        return nullptr;
    }
    if (state.features.meet(engine_obstacle(model, cparams))) {
        return nullptr;
    }
    if (drafts && !state.features.allow(feature::draft_graph, unless(has_one_mtp_layer(model), obstacle::mtp_layers))) {
        return nullptr;
    }
    state.device = engine_device(model);
    ask_for_whole_masks(cparams);
    if (drafts || !state.features.allow(feature::state, state_obstacle(model))) {
        return nullptr;
    }
    prepare_sifting(state, model);
    // The parameters are the context's own, and live as long as its memory.
    return new recurrent_memory(model, params, cparams, state.device, [&] { return can_bundle(model, cparams); });
}

} // namespace ambient
