// Which of the drafting features a drafter and its target can use together. Obstacles are noted for the report.
#pragma once

#include "llama.h"

namespace ambient {

struct draft_settings {
    llama_context *target, *drafter;
    uint32_t sequences;
    int32_t steps, fewest_steps;
    float min_probability;
};

// Lets the drafter's graph use the target's head where it can. Returns whether a round can be one decode.
bool pair_contexts(const draft_settings &settings);

// Locks the embedding tables that the two graphs can read from the card.
void pin_embeddings(const draft_settings &settings);

} // namespace ambient
