#include "ambient-pinned.h"

#include "ambient-placement.h"
#include "llama-context.h"

#include <cstring>
#include <map>
#include <mutex>

namespace ambient {
namespace {

std::mutex tables_mutex;
std::map<const ggml_tensor *, std::weak_ptr<const pinned_table>> tables;

std::shared_ptr<const pinned_table> pin(const ggml_tensor *table, ggml_backend_dev_t device) {
    auto pinned = std::make_shared<pinned_table>(pinned_table{static_cast<const uint8_t *>(table->data), nullptr});
    const ggml_backend_buffer_type_t locked = ggml_backend_dev_host_buffer_type(device);
    if (!locked || ggml_backend_buffer_get_type(table->buffer) == locked) {
        return pinned; // the processor reads any memory
    }
    // Where no pages can be locked, ggml hands out ordinary ones.
    pinned->copy.reset(ggml_backend_buft_alloc_buffer(locked, ggml_nbytes(table)));
    if (!pinned->copy || ggml_backend_buffer_get_type(pinned->copy.get()) != locked) {
        report_off("draft-fetch", "the host could not lock memory for an embedding table");
        return nullptr;
    }
    void *bytes = ggml_backend_buffer_get_base(pinned->copy.get());
    pinned->bytes = static_cast<const uint8_t *>(std::memcpy(bytes, table->data, ggml_nbytes(table)));
    return pinned;
}

} // namespace

std::shared_ptr<const pinned_table> find_pinned(const ggml_tensor *table) {
    const std::lock_guard<std::mutex> lock(tables_mutex);
    const auto found = tables.find(table);
    return found == tables.end() ? nullptr : found->second.lock();
}

ggml_tensor *drafter_embedding(const llama_model &model) {
    ggml_tensor *own = model.layers[model.hparams.n_layer()].nextn.embed_tokens;
    return own ? own : model.tok_embd;
}

std::shared_ptr<const pinned_table> pin_embedding(const llama_context *context) {
    const llama_model &model = context->get_model();
    const bool drafts = context->get_cparams().ctx_type == LLAMA_CONTEXT_TYPE_MTP;
    const ggml_tensor *table = drafts ? drafter_embedding(model) : model.tok_embd;
    if (!ggml_backend_buffer_is_host(table->buffer)) {
        return nullptr;
    }
    const std::lock_guard<std::mutex> lock(tables_mutex);
    std::shared_ptr<const pinned_table> pinned = tables[table].lock();
    if (!pinned) {
        tables[table] = pinned = pin(table, engine_device(model));
    }
    return pinned;
}

} // namespace ambient
