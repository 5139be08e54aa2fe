// What the engine's recurrent memory offers outside libllama.
#pragma once

#include "llama.h"

#include <memory>

namespace ambient {

// How many tokens can be rolled back: the journal's depth if the memory is ours.
LLAMA_API uint32_t rollback_depth(const llama_context *context);

// One sequence's recurrent state after one position. Its contents never change, but they may move to the host.
struct snapshot;

// The functions below need this to be true.
LLAMA_API bool takes_snapshots(const llama_context *context);

// Asks the coming decodes to store the state after `position` as they pass it. Dropping the result withdraws the
// request.
LLAMA_API std::shared_ptr<snapshot> request_snapshot(llama_context *context, llama_seq_id sequence, llama_pos position);

// Brings the pool back within its size, which a decode may have exceeded.
LLAMA_API void settle_snapshots(llama_context *context);

} // namespace ambient
