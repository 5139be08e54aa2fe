#include "ambient/draft/pairing.h"

#include "ambient/core/options.h"
#include "ambient/graph/context.h"
#include "ambient/ops/layout.h"
#include "ambient/state/snapshots.h"
#include "llama-context.h"
#include "llama-model.h"

namespace ambient {
namespace {

obstacle chain_obstacle(const draft_settings &settings) {
    const llama_context &drafter = *settings.drafter;
    const int32_t steps = settings.steps;
    return first_of({
        // Without it the values' indices do not go row by row.
        {!drafter.get_cparams().flash_attn, obstacle::no_flash_attention},
        {settings.min_probability > 0.0f, obstacle::least_probability},
        {steps < 1 || settings.fewest_steps > steps || 2 * steps >= int32_t(drafter.n_ubatch()), obstacle::chain_size},
        {drafter.get_model().hparams.n_embd_out() != settings.target->get_model().hparams.n_embd_out(),
         obstacle::hidden_width},
    });
}

} // namespace

bool pair_contexts(const draft_settings &settings) {
    context_state &state = *state_of(settings.drafter);
    const findings &targets = state_of(settings.target)->features;
    if (!state.device) {
        return false;
    }
    if (enabled(feature::draft_head) && !targets.rule_out(feature::draft_head)) {
        state.target = &settings.target->get_model();
    }
    if (!state.features.allow(feature::draft_chain, chain_obstacle(settings))) {
        return false;
    }
    if (options().copied_drafts > 0 && enabled(feature::draft_copy) && !targets.rule_out(feature::draft_copy)) {
        state.features.meet(
            unless(int32_t(rollback_depth(settings.target)) > settings.steps, obstacle::no_room_for_copies));
    }
    return true;
}

void pin_embeddings(const draft_settings &settings) {
    context_state &drafter = *state_of(settings.drafter), &target = *state_of(settings.target);
    const ggml_tensor *drafters = drafter_embedding(settings.drafter->get_model());
    const auto lock = [&](context_state &reader, feature which, const ggml_tensor *table) {
        if (reader.features.allow(which, unless(ggml_backend_buffer_is_host(table->buffer), obstacle::distant_table))) {
            reader.embedding = drafter.embedding && table == drafters ? drafter.embedding : pin(table, drafter.device);
            reader.features.meet(unless(reader.embedding != nullptr, obstacle::unlocked_table));
        }
    };
    lock(drafter, feature::draft_fetch, drafters);
    if (!drafter.embedding || target.features.rule_out(feature::draft_hand_over)) {
        return;
    }
    const obstacle found = target.device == drafter.device
                               ? unless(settings.steps < narrow_columns, obstacle::long_round)
                               : obstacle::other_device;
    if (target.features.allow(feature::draft_hand_over, found)) {
        lock(target, feature::draft_hand_over, settings.target->get_model().tok_embd);
    }
}

} // namespace ambient
