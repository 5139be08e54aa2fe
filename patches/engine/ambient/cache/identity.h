// What made a state, as numbers that files are keyed by.
#pragma once

#include "ambient/cache/records.h"
#include "ambient/cache/sequences.h"

namespace ambient {

// Of a file's size and of samples spread over it. It is the same for a copy of the file.
LLAMA_API uint64_t sample_of(const std::string &path, hash_kind kind = hash_kind::xxh3);

// Changes with the files, even by a byte, and with anything that changes what the model computes: it includes the keys
// and values of a few tokens, which it decodes in the first sequence.
LLAMA_API uint64_t identity_of(const sequence_memory &memory, const std::vector<std::string> &files);

} // namespace ambient
