// Drafts that go from the drafter's graph to the target's on the card, so that the host can prepare and launch the
// target's while the drafter's still runs. The batch holds placeholders for them.
#pragma once

#include "llama-graph.h"

namespace ambient {

// Called as a chain of drafts is launched: `ids` will start with them, as floats.
void announce_drafts(ggml_backend_t backend, const ggml_tensor *ids);

// For `fetch_op`: a row's token, or the code of the draft that it stands for.
int32_t token_or_draft(const llama_ubatch &ubatch, int64_t row);

// Brings the promised drafts to `drafts` once the drafter has them. Must be the graph's last input, since any later
// wait for the backend would be one for the drafter too.
std::unique_ptr<llm_graph_input_i> drafts_on_device(ggml_backend_t backend, ggml_tensor *drafts);

// For a graph that cannot take them so: waits for the drafter and replaces the placeholders. Must be its first input.
std::unique_ptr<llm_graph_input_i> drafts_through_host();

} // namespace ambient
