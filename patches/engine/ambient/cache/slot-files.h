// What follows upstream's part of a saved slot: the checkpoints on the way to its end, and the drafter's KV cache.
// Files without it load as they are, and builds that do not know it never read so far.
#pragma once

#include "ambient/cache/store.h"

namespace ambient {

struct slot_file {
    std::string path;
    size_t upstream_bytes;
    uint64_t weights; // see sample_of
};

// Both return the bytes of our part.
LLAMA_API size_t append_to_slot_file(const slot_file &file, const sequence_memory &memory, checkpoint_store &store,
                                     llama_seq_id slot);

// Sets the slot's adapters. Throws if the file is damaged, or from other weights.
LLAMA_API size_t read_rest_of_slot_file(const slot_file &file, const sequence_memory &memory, checkpoint_store &store,
                                        llama_seq_id slot);

} // namespace ambient
