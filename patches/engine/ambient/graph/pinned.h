// Embedding tables in page-locked host memory, from which a kernel reads a row over the bus. A token that is chosen on
// the card is then embedded without the host, and the tables take none of the card's memory.
#pragma once

#include "ggml-cpp.h"
#include "llama.h"

namespace ambient {

struct pinned_table {
    const uint8_t *bytes;
    ggml_backend_buffer_ptr copy; // null if the table could be read where it was loaded
};

// Host memory to which the device copies without a wait, unless the host cannot lock it.
ggml_backend_buffer_ptr buffer_for_copies(ggml_backend_dev_t device, size_t bytes);

// Host memory that the device can reach. Null if the host cannot lock as much.
ggml_backend_buffer_ptr shared_with(ggml_backend_dev_t device, size_t bytes);

// For a table in host memory. Null if the host cannot lock as much.
std::shared_ptr<const pinned_table> pin(const ggml_tensor *table, ggml_backend_dev_t device);

// The table that a drafter's graph reads.
ggml_tensor *drafter_embedding(const llama_model &model);

} // namespace ambient
