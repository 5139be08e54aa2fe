#include "ambient-pool.h"

#include <algorithm>

namespace ambient {

engine_statistics &statistics() {
    static engine_statistics counters;
    return counters;
}

bool is_taken(const snapshot &requested) { return requested.on_device || requested.on_host; }

ggml_tensor floats_at(ggml_backend_buffer_t buffer, void *start, size_t count) {
    ggml_tensor view = {};
    view.type = GGML_TYPE_F32;
    view.buffer = buffer;
    view.data = start;
    std::fill_n(view.ne, GGML_MAX_DIMS, 1);
    std::fill_n(view.nb, GGML_MAX_DIMS, count * sizeof(float));
    view.ne[0] = int64_t(count);
    view.nb[0] = sizeof(float);
    return view;
}

// A sleeping server keeps its checkpoints until it wakes and discards them, but must give the device's memory back.
snapshot_pool::~snapshot_pool() {
    for (const auto &entry : entries) {
        entry->on_device.reset();
    }
}

void snapshot_pool::resize(size_t count) { statistics().device_capacity = capacity = count; }

ggml_backend_buffer_ptr snapshot_pool::take_unused() {
    const auto unused = std::find_if(entries.begin(), entries.end(), [](const auto &e) { return e.use_count() == 1; });
    if (unused == entries.end()) {
        return nullptr;
    }
    ggml_backend_buffer_ptr buffer = std::move((*unused)->on_device);
    entries.erase(unused);
    return buffer;
}

ggml_backend_buffer_ptr snapshot_pool::spill_oldest(uint64_t used_by) {
    const auto oldest = std::min_element(entries.begin(), entries.end(),
                                         [](const auto &a, const auto &b) { return a->last_use < b->last_use; });
    if (oldest == entries.end() || (*oldest)->last_use > used_by) {
        return nullptr;
    }
    snapshot &moved = **oldest;
    moved.on_host.reset(new float[floats]);
    ggml_backend_buffer_ptr buffer = std::move(moved.on_device);
    const ggml_tensor source = floats_at(buffer.get(), ggml_backend_buffer_get_base(buffer.get()), floats);
    ggml_backend_tensor_get(&source, moved.on_host.get(), 0, floats * sizeof(float));
    entries.erase(oldest);
    statistics().spills++;
    return buffer;
}

void snapshot_pool::provide(const std::vector<std::shared_ptr<snapshot>> &wanted) {
    const uint64_t written_by = clock;
    for (const auto &next : wanted) {
        ggml_backend_buffer_ptr buffer = take_unused();
        if (!buffer && entries.size() >= capacity) {
            buffer = spill_oldest(written_by);
        }
        if (!buffer) {
            buffer.reset(ggml_backend_buft_alloc_buffer(type, floats * sizeof(float)));
        }
        if (!buffer) {
            buffer = spill_oldest(written_by);
        }
        if (buffer) {
            next->on_device = std::move(buffer);
            touch(*next);
            entries.push_back(next);
        }
    }
}

void snapshot_pool::settle() {
    while (entries.size() > capacity) {
        if (!take_unused()) {
            spill_oldest(clock);
        }
    }
    statistics().on_device =
        std::count_if(entries.begin(), entries.end(), [](const auto &e) { return e.use_count() > 1; });
}

} // namespace ambient
