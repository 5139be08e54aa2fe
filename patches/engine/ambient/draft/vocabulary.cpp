#include "ambient/draft/vocabulary.h"

#include "ambient/core/options.h"
#include "ambient/graph/context.h"
#include "llama-model.h"

#include <cmath>

namespace ambient {

bool draft_vocabulary::narrows(const llama_model &model, int64_t tokens) {
    return tokens > 0 && 4 * tokens <= 3 * int64_t(model.vocab.n_tokens());
}

draft_vocabulary::draft_vocabulary(const llama_context *target, const llama_context *drafter) {
    const llama_model &model = *llama_get_model(target);
    context_state &state = *state_of(drafter);
    // The list is of rows of the model's head, and the model's graph keeps it up.
    const context_state &models = *state_of(target);
    if (!narrows(model, options().draft_vocabulary) || models.features.rule_out(feature::draft_vocabulary) ||
        !state.features.allow(feature::draft_vocabulary,
                              unless(models.device == state.device, obstacle::other_device))) {
        return;
    }
    constexpr size_t most_lists = 32;
    const int32_t tokens = int32_t(model.vocab.n_tokens()), groups = ceil_div(tokens, token_groups::most_members);
    const int32_t least_members = tokens / (groups * token_groups::run) * token_groups::run;
    context.reset(ggml_init({(1 + most_lists) * ggml_tensor_overhead(), nullptr, true}));
    scores = ggml_set_name(ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, tokens), "ambient_scores");
    int32_t quota = ceil_div(options().draft_vocabulary, groups);
    do {
        lists.push_back(ggml_new_tensor_2d(context.get(), GGML_TYPE_I32, std::min(quota, least_members), groups));
        ggml_set_name(lists.back(), "ambient_nominated");
        quota *= 2;
    } while (narrows(model, int64_t(quota) * groups));
    buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_dev_buffer_type(state.device)));
    host_copy = buffer_for_copies(state.device, ggml_nbytes(lists.back()));
    if (!buffer || !host_copy) {
        throw std::runtime_error("out of memory for the drafter's vocabulary");
    }
    ggml_backend_buffer_clear(buffer.get(), 0);
    share_of_row = double(model.output->nb[1]) / double(llama_model_size(&model));
}

void draft_vocabulary::fetch(ggml_backend_t stream) {
    if (size() > 0) {
        ggml_backend_tensor_get_async(stream, lists[level], ggml_backend_buffer_get_base(host_copy.get()), 0,
                                      ggml_nbytes(lists[level]));
    }
}

bool draft_vocabulary::lists_token(token_id token) const {
    const int64_t quota = lists[level]->ne[0], group = token / token_groups::run % lists[level]->ne[1];
    const token_id *first =
        static_cast<const token_id *>(ggml_backend_buffer_get_base(host_copy.get())) + group * quota;
    return std::find(first, first + quota, token) != first + quota;
}

void draft_vocabulary::judge(const token_list &chained, const token_list &chosen) {
    if (size() == 0) {
        return;
    }
    const auto [wrong, right] = std::mismatch(chained.begin(), chained.end(), chosen.begin(), chosen.end());
    const bool has_erred = wrong != chained.end() && right != chosen.end();
    const bool has_missed = has_erred && !lists_token(*right);
    const int64_t hits = wrong - chained.begin();
    tested += hits + has_erred;
    outside += has_missed;
    lately.tested += hits + has_erred;
    lately.hits += hits;
    lately.misses += has_missed;
    lately.stepped_tokens += chained.size() * chosen.size();
}

// Both sides are in tokens. A token that the list lacked would have been drafted as often as the others are.
void draft_vocabulary::grow_if_due() {
    constexpr double fewest_tests = 64, most_tests = 8192;
    if (lately.tested < fewest_tests) {
        return;
    }
    const double sure_misses = lately.misses - 2 * std::sqrt(lately.misses);
    const double lost = sure_misses * lately.hits / std::max(lately.tested - lately.misses, 1.0);
    if (lost > lately.stepped_tokens * share_of_row * size()) {
        level++;
        lately = {};
    } else if (lately.tested > most_tests) {
        lately = {lately.tested / 2, lately.hits / 2, lately.misses / 2, lately.stepped_tokens / 2};
    }
}

} // namespace ambient
