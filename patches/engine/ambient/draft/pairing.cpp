#include "ambient/draft/pairing.h"

#include "ambient/core/options.h"
#include "ambient/graph/context.h"
#include "ambient/ops/layout.h"
#include "ambient/state/snapshots.h"
#include "llama-context.h"
#include "llama-model.h"

namespace ambient {
namespace {

const char *chain_obstacle(const draft_settings &settings) {
    const llama_context *drafter = settings.drafter;
    // Without it the values' indices do not go row by row.
    if (!drafter->get_cparams().flash_attn) {
        return "it needs flash attention";
    }
    if (settings.min_probability > 0.0f) {
        return "drafts end at a probability (--spec-draft-p-min)";
    }
    if (settings.steps < 1 || settings.fewest_steps > settings.steps ||
        2 * settings.steps + 1 > int32_t(drafter->n_ubatch())) {
        return "it needs a draft or more, and a micro-batch of over twice as many tokens";
    }
    const bool same_width =
        drafter->get_model().hparams.n_embd_out() == settings.target->get_model().hparams.n_embd_out();
    return same_width ? nullptr : "the drafter's hidden state has another width than the model's";
}

// Why the target's recurrent memory is not ours, or null.
const char *lack_of_state(const draft_settings &settings) {
    return state_of(settings.target)->features.of(feature::state).why;
}

const char *copy_obstacle(const draft_settings &settings) {
    if (const char *why = lack_of_state(settings)) {
        return why;
    }
    const bool has_room = int32_t(rollback_depth(settings.target)) > settings.steps;
    return has_room ? nullptr : "a round or a micro-batch has no room for more drafts";
}

const char *fetch_obstacle(const ggml_tensor *table) {
    if (!enabled(feature::embedding)) {
        return switched_off;
    }
    return ggml_backend_buffer_is_host(table->buffer) ? nullptr : "the embedding table is not in host memory";
}

const char *hand_over_obstacle(const draft_settings &settings) {
    if (const char *why = lack_of_state(settings)) {
        return why;
    }
    if (state_of(settings.target)->device != state_of(settings.drafter)->device) {
        return "the drafter is on another device than the model";
    }
    return settings.steps < narrow_columns ? fetch_obstacle(settings.target->get_model().tok_embd)
                                           : "a round has over 15 drafts";
}

} // namespace

bool pair_contexts(const draft_settings &settings) {
    context_state &state = *state_of(settings.drafter);
    if (!state.device) {
        return false;
    }
    if (state.features.allow(feature::draft_head, lack_of_state(settings))) {
        state.target = &settings.target->get_model();
    }
    if (!state.features.allow(feature::draft_chain, chain_obstacle(settings))) {
        return false;
    }
    if (options().copied_drafts > 0) {
        state.features.allow(feature::draft_copy, copy_obstacle(settings));
    }
    return true;
}

void pin_embeddings(const draft_settings &settings) {
    context_state &drafter = *state_of(settings.drafter), &target = *state_of(settings.target);
    const ggml_tensor *drafters = drafter_embedding(settings.drafter->get_model());
    const ggml_tensor *targets = settings.target->get_model().tok_embd;
    const auto lock = [&](feature reader, const char *obstacle, const ggml_tensor *table) {
        std::shared_ptr<const pinned_table> pinned;
        if (drafter.features.allow(reader, obstacle)) {
            pinned = drafter.embedding && table == drafters ? drafter.embedding : pin(table, drafter.device);
            drafter.features.allow(reader, pinned ? nullptr : "the host could not lock memory for an embedding table");
        }
        return pinned;
    };
    drafter.embedding = lock(feature::draft_fetch, fetch_obstacle(drafters), drafters);
    if (drafter.embedding) {
        target.embedding = lock(feature::draft_hand_over, hand_over_obstacle(settings), targets);
    }
}

} // namespace ambient
