#include "ambient/graph/context.h"

#include "ambient/graph/placement.h"
#include "ambient/state/memory.h"
#include "ambient/text/grammar.h"
#include "llama-context.h"

namespace ambient {
namespace {

bool has_one_mtp_layer(const llama_model &model) {
    return model.hparams.n_layer_nextn == 1 && model.layers[model.hparams.n_layer()].nextn.eh_proj;
}

void prepare_sifting(context_state &state, const llama_model &model) {
    const char *obstacle = nullptr;
    if (!enabled(feature::sampling)) {
        obstacle = switched_off;
    } else if (model.vocab.n_tokens() > sifted_row::most_tokens) {
        obstacle = "the vocabulary has over 262,144 tokens";
    }
    if (state.features.allow(feature::sift, obstacle)) {
        state.sifting = sieve::create(state.device);
        state.features.allow(feature::sift, state.sifting ? nullptr : "the host could not lock memory for it");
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

const char *causal_obstacle(const llama_model &model, const llama_cparams &cparams) {
    if (cparams.kv_unified) {
        return "the KV cache is unified";
    }
    return !cparams.causal_attn || model.hparams.use_alibi ? "the attention is not plainly causal" : nullptr;
}

const char *bundle_obstacle(const llama_model &model, const llama_cparams &cparams) {
    if (!enabled(feature::bundles)) {
        return switched_off;
    }
    if (!cparams.ambient->attends_itself.value_or(true)) {
        return "it needs the engine's attention";
    }
    return causal_obstacle(model, cparams);
}

llama_memory_i *adopt_context(const llama_model &model, const llama_memory_params &params,
                              const llama_cparams &cparams) {
    forget_vocabulary_index();
    // A context without weights only measures, and on the fork its model does not look folded.
    context_state &state = *(cparams.ambient = std::make_shared<context_state>(!is_empty(model)));
    const bool drafts = params.ctx_type == LLAMA_CONTEXT_TYPE_MTP;
    if (model.arch != LLM_ARCH_QWEN35) {
        state.features.leave_unused(graph_features | draft_features, "the model is not qwen35");
        borrow_kernels(state, model, cparams.ctx_other);
    } else if (const char *why = engine_obstacle(model, cparams)) {
        state.features.turn_off(drafts ? draft_features : graph_features, drafts ? "draft-graph" : "the engine", why);
    } else if (!drafts) {
        state.device = engine_device(model);
        ask_for_whole_masks(cparams);
        if (state.features.allow(feature::state, state_obstacle(model))) {
            prepare_sifting(state, model);
            // The parameters are the context's own, and live as long as its memory.
            const auto may_bundle = [&] {
                return state.features.allow(feature::bundles, bundle_obstacle(model, cparams));
            };
            return new recurrent_memory(model, params, cparams, state.device, may_bundle);
        }
    } else if (state.features.allow(feature::draft_graph,
                                    has_one_mtp_layer(model) ? nullptr : "it needs one MTP layer")) {
        state.device = engine_device(model);
        ask_for_whole_masks(cparams);
    }
    return nullptr;
}

} // namespace ambient
