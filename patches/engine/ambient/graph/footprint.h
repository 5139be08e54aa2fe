// The memory that a model's context and its drafter's have allocated, under the names that the memory plan uses.
#pragma once

#include "llama.h"

#include <vector>

namespace ambient {

struct memory_item {
    const char *name;
    size_t device_bytes = 0;
    size_t host_bytes = 0;
};

// `drafter` may be null. Items that take nothing are left out.
LLAMA_API std::vector<memory_item> footprint(const llama_context *model, const llama_context *drafter);

} // namespace ambient
