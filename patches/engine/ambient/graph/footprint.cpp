#include "ambient/graph/footprint.h"

#include "ambient/graph/adapters.h"
#include "ambient/graph/context.h"
#include "ambient/state/memory.h"
#include "llama-context.h"
#include "llama-model.h"

#include <algorithm>

namespace ambient {
namespace {

class tally {
  public:
    void add(const char *name, ggml_backend_buffer_type_t type, size_t bytes) {
        if (bytes == 0) {
            return;
        }
        auto item =
            std::find_if(items.begin(), items.end(), [&](auto &it) { return std::string_view(it.name) == name; });
        if (item == items.end()) {
            item = items.insert(item, {name});
        }
        // The processor's repacked weights are not plain host memory, and not on a card either.
        const ggml_backend_dev_t device = ggml_backend_buft_get_device(type);
        const bool on_host =
            ggml_backend_buft_is_host(type) || !device || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU;
        (on_host ? item->host_bytes : item->device_bytes) += bytes;
    }

    void add(const char *name, const std::map<ggml_backend_buffer_type_t, size_t> &sizes) {
        for (const auto &[type, bytes] : sizes) {
            add(name, type, bytes);
        }
    }

    void add_locked(const std::shared_ptr<const pinned_table> &table) {
        if (table && table->copy) {
            add("locked embeddings", ggml_backend_buffer_get_type(table->copy.get()),
                ggml_backend_buffer_get_size(table->copy.get()));
        }
    }

    void add_caches(const llama_memory_i *memory) {
        const auto *hybrid = dynamic_cast<const llama_memory_hybrid *>(memory);
        if (!hybrid) {
            return memory ? add("KV", memory->memory_breakdown()) : void();
        }
        add("KV", hybrid->get_mem_attn()->memory_breakdown());
        add("recurrent state", hybrid->get_mem_recr()->memory_breakdown());
        if (const auto *ours = dynamic_cast<const recurrent_memory *>(memory)) {
            const ggml_tensor *cache = ours->caches.front();
            const ggml_backend_buffer_type_t type = ggml_backend_buffer_get_type(cache->buffer);
            const size_t row_bytes = ours->caches.size() * cache->ne[1] * sizeof(float);
            add("recurrent state", type, row_bytes * ours->layout.snapshot_floats());
            add("journal", type, row_bytes * (ours->layout.row_floats() - ours->layout.snapshot_floats()));
            add("checkpoint pool", type, ours->pool.device_bytes());
            add("host cache", ggml_backend_cpu_buffer_type(), ours->pool.memory.host->allocated_bytes());
        }
    }

    std::vector<memory_item> items;
};

} // namespace

std::vector<memory_item> footprint(const llama_context *model, const llama_context *drafter) {
    tally sum;
    sum.add("weights", model->get_model().memory_breakdown());
    sum.add_caches(model->get_memory());
    for (const auto &[type, bytes] : model->memory_breakdown()) {
        sum.add("compute", type, bytes.compute);
    }
    sum.add_locked(state_of(model)->embedding);
    if (const auto &terms = state_of(model)->adapters) {
        for (const ggml_backend_buffer_ptr &buffer : terms->memory()) {
            sum.add("LoRA terms", ggml_backend_buffer_get_type(buffer.get()),
                    ggml_backend_buffer_get_size(buffer.get()));
        }
    }
    if (drafter) {
        const bool is_inside = &drafter->get_model() == &model->get_model();
        for (const auto &[type, bytes] : drafter->memory_breakdown()) {
            sum.add("draft weights", type, is_inside ? 0 : bytes.model);
            sum.add("draft KV", type, bytes.context);
            sum.add("draft compute", type, bytes.compute);
        }
        if (state_of(drafter)->embedding != state_of(model)->embedding) {
            sum.add_locked(state_of(drafter)->embedding);
        }
    }
    return sum.items;
}

} // namespace ambient
