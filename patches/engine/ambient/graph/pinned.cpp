#include "ambient/graph/pinned.h"

#include "ambient/ops/addresses.h"
#include "llama-model.h"

#include <cstring>

namespace ambient {

ggml_backend_buffer_ptr buffer_for_copies(ggml_backend_dev_t device, size_t bytes) {
    const ggml_backend_buffer_type_t locked = ggml_backend_dev_host_buffer_type(device);
    return ggml_backend_buffer_ptr(
        ggml_backend_buft_alloc_buffer(locked ? locked : ggml_backend_cpu_buffer_type(), bytes));
}

ggml_backend_buffer_ptr shared_with(ggml_backend_dev_t device, size_t bytes) {
    const ggml_backend_buffer_type_t locked = ggml_backend_dev_host_buffer_type(device);
    ggml_backend_buffer_ptr memory = buffer_for_copies(device, bytes);
    // Where no pages can be locked, ggml hands out ordinary ones.
    const bool is_locked = memory && (!locked || ggml_backend_buffer_get_type(memory.get()) == locked);
    return is_locked && address_on(device, memory.get()) ? std::move(memory) : nullptr;
}

std::shared_ptr<const pinned_table> pin(const ggml_tensor *table, ggml_backend_dev_t device) {
    auto pinned = std::make_shared<pinned_table>(pinned_table{static_cast<const uint8_t *>(table->data), nullptr});
    const ggml_backend_buffer_type_t locked = ggml_backend_dev_host_buffer_type(device);
    if (!locked || (ggml_backend_buffer_get_type(table->buffer) == locked && address_on(device, table->buffer))) {
        return pinned; // the processor reads any memory
    }
    pinned->copy = shared_with(device, ggml_nbytes(table));
    if (!pinned->copy) {
        return nullptr;
    }
    void *bytes = ggml_backend_buffer_get_base(pinned->copy.get());
    pinned->bytes = static_cast<const uint8_t *>(std::memcpy(bytes, table->data, ggml_nbytes(table)));
    return pinned;
}

ggml_tensor *drafter_embedding(const llama_model &model) {
    ggml_tensor *own = model.layers[model.hparams.n_layer()].nextn.embed_tokens;
    return own ? own : model.tok_embd;
}

} // namespace ambient
