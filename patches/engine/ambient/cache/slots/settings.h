// What a server's flags mean for the store of checkpoints.
#pragma once

#include "ambient/cache/slot-files.h"
#include "ambient/cache/store.h"
#include "ambient/core/findings.h"
#include "common.h"

namespace ambient {

bool uses(const common_params &params, common_speculative_type type);

// Whether the model is of the kind whose checkpoints the engine places.
bool needs_checkpoints(const llama_context *model);

// Why it does not all the same.
obstacle checkpoint_obstacle(const llama_context *model, const llama_context *drafter, const common_params &params);

model_samples samples_of(const common_params &params, hash_kind kind);
cache_budgets budgets_of(const sequence_memory &memory, const common_params &params);

// Null if nothing is to be kept. Either way, the conversations that other settings have left are deleted.
std::unique_ptr<disk_mirror> open_disk(const sequence_memory &memory, const common_params &params);

} // namespace ambient
