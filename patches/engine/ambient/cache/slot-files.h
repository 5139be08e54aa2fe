// What follows upstream's part of a saved slot: the checkpoints on the way to its end, and the drafter's KV cache.
// Files without it load as they are, and builds that do not know it never read so far.
#pragma once

#include "ambient/cache/identity.h"

namespace ambient {

// The samples of the files that a saved slot depends on, under one hash.
struct LLAMA_API model_samples {
    model_samples(const std::string &weights, const std::vector<std::string> &adapters, hash_kind kind);

    hash_kind kind;
    uint64_t weights;
    std::vector<std::string> adapters; // as a prefix names them
};

struct LLAMA_API slot_appendix {
    std::string adapters;
    std::vector<checkpoint> checkpoints; // detached
    std::vector<uint8_t> drafter = {};
    size_t bytes = 0; // in the file that it was read from

    // Returns the bytes that it added to the file.
    size_t append_to(const std::string &path, size_t upstream_bytes, const model_samples &model,
                     const sequence_memory &memory, llama_seq_id slot);

    // Checks the whole file, before upstream reads its part. Throws if it is damaged, or from other weights. A file
    // without an appendix leaves this as it is.
    void read(const std::string &path, const model_samples &model, const model_samples &of_version_1, host_tier &tier);

    // After upstream has read so many bytes.
    void apply(const std::string &path, size_t upstream_bytes, const sequence_memory &memory, llama_seq_id slot) const;

  private:
    void pass_through(record_file &record, const std::string &path, size_t start, const model_samples &model);
};

} // namespace ambient
