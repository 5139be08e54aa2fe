#include "ambient/graph/pinned.h"

#include "llama-model.h"

#include <cstring>

namespace ambient {

std::shared_ptr<const pinned_table> pin(const ggml_tensor *table, ggml_backend_dev_t device) {
    auto pinned = std::make_shared<pinned_table>(pinned_table{static_cast<const uint8_t *>(table->data), nullptr});
    const ggml_backend_buffer_type_t locked = ggml_backend_dev_host_buffer_type(device);
    if (!locked || ggml_backend_buffer_get_type(table->buffer) == locked) {
        return pinned; // the processor reads any memory
    }
    // Where no pages can be locked, ggml hands out ordinary ones.
    pinned->copy.reset(ggml_backend_buft_alloc_buffer(locked, ggml_nbytes(table)));
    if (!pinned->copy || ggml_backend_buffer_get_type(pinned->copy.get()) != locked) {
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
