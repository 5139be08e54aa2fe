#include "ambient/draft/vocabulary.h"

#include "ambient/core/options.h"
#include "ambient/graph/context.h"
#include "llama-model.h"

namespace ambient {

bool draft_vocabulary::narrows(const llama_model &model) {
    const int64_t asked = options().draft_vocabulary;
    return asked > 0 && 4 * asked <= 3 * int64_t(model.vocab.n_tokens());
}

draft_vocabulary::draft_vocabulary(const llama_context *target, const llama_context *drafter) {
    const llama_model &model = *llama_get_model(target);
    context_state &state = *state_of(drafter);
    // The list is of rows of the model's head, and the model's graph keeps it up.
    const context_state &models = *state_of(target);
    if (!narrows(model) || models.features.rule_out(feature::draft_vocabulary) ||
        !state.features.allow(feature::draft_vocabulary,
                              unless(models.device == state.device, obstacle::other_device))) {
        return;
    }
    const int32_t tokens = int32_t(model.vocab.n_tokens()), groups = ceil_div(tokens, token_groups::most_members);
    const int32_t least_members = tokens / (groups * token_groups::run) * token_groups::run;
    context.reset(ggml_init({2 * ggml_tensor_overhead(), nullptr, true}));
    tensors.scores = ggml_set_name(ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, tokens), "ambient_scores");
    tensors.chosen = ggml_new_tensor_2d(context.get(), GGML_TYPE_I32,
                                        std::min(ceil_div(options().draft_vocabulary, groups), least_members), groups);
    ggml_set_name(tensors.chosen, "ambient_nominated");
    buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_dev_buffer_type(state.device)));
    if (!buffer) {
        throw std::runtime_error("out of memory for the drafter's vocabulary");
    }
    ggml_backend_buffer_clear(buffer.get(), 0);
}

} // namespace ambient
