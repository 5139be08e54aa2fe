#include "ambient/state/pool.h"

#include "ambient/core/options.h"

#include <algorithm>
#include <utility>

namespace ambient {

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

pool_memory pool_memory::of(ggml_backend_dev_t device) {
    const auto free_bytes = [device] {
        size_t free, total;
        ggml_backend_dev_memory(device, &free, &total);
        return free;
    };
    return {ggml_backend_dev_buffer_type(device), ggml_backend_dev_host_buffer_type(device), free_bytes,
            std::make_shared<host_tier>(device)};
}

snapshot_pool::snapshot_pool(pool_memory memory, size_t floats, size_t capacity)
    : memory(std::move(memory)), floats(floats), capacity(capacity) {
    statistics().device_capacity = capacity;
}

// A sleeping server keeps its checkpoints until it wakes and discards them, but must give the device's memory back.
snapshot_pool::~snapshot_pool() {
    for (const auto &entry : entries) {
        entry->on_device.reset();
    }
}

// Where no pages can be locked, ggml hands out ordinary ones, which no kernel can reach.
ggml_backend_buffer_ptr snapshot_pool::allocate(ggml_backend_buffer_type_t type) const {
    ggml_backend_buffer_ptr buffer(type ? ggml_backend_buft_alloc_buffer(type, bytes()) : nullptr);
    return buffer && ggml_backend_buffer_get_type(buffer.get()) == type ? std::move(buffer) : nullptr;
}

ggml_backend_buffer_ptr snapshot_pool::take_unused() {
    const auto unused = std::find_if(entries.begin(), entries.end(), [](const auto &e) { return e.use_count() == 1; });
    if (unused == entries.end()) {
        return nullptr;
    }
    ggml_backend_buffer_ptr buffer = std::move((*unused)->on_device);
    entries.erase(unused);
    return buffer;
}

void snapshot_pool::mirror(snapshot &copied) const {
    if (!copied.on_host && (copied.on_host = memory.host->allocate(bytes()))) {
        const ggml_backend_buffer_t buffer = copied.on_device.get();
        const ggml_tensor source = floats_at(buffer, ggml_backend_buffer_get_base(buffer), floats);
        memory.host->copy_out(&source, 0, *copied.on_host, 0, bytes());
    }
}

snapshot *snapshot_pool::next_to_mirror() const {
    constexpr size_t of_a_new_room = 4;
    std::vector<snapshot *> used;
    for (const auto &entry : entries) {
        if (entry.use_count() > 1) {
            used.push_back(entry.get());
        }
    }
    std::sort(used.begin(), used.end(), [](const auto *a, const auto *b) { return a->last_use < b->last_use; });
    used.resize(used.size() - std::min(used.size(), capacity - std::min(capacity, of_a_new_room)));
    const auto found = std::find_if(used.begin(), used.end(), [](const auto *each) { return !each->on_host; });
    return found == used.end() ? nullptr : *found;
}

ggml_backend_buffer_ptr snapshot_pool::spill(snapshot &moved) const {
    mirror(moved);
    memory.host->wait();
    statistics().spills++;
    return std::move(moved.on_device);
}

ggml_backend_buffer_ptr snapshot_pool::spill_oldest(uint64_t used_by) {
    const auto oldest = std::min_element(entries.begin(), entries.end(),
                                         [](const auto &a, const auto &b) { return a->last_use < b->last_use; });
    if (oldest == entries.end() || (*oldest)->last_use > used_by) {
        return nullptr;
    }
    ggml_backend_buffer_ptr buffer = spill(**oldest);
    entries.erase(oldest);
    return buffer;
}

ggml_backend_buffer_ptr snapshot_pool::device_buffer(uint64_t used_by) {
    ggml_backend_buffer_ptr buffer = take_unused();
    if (!buffer && entries.size() >= capacity) {
        buffer = spill_oldest(used_by);
    }
    if (!buffer && memory.free_bytes() >= bytes() + headroom_bytes) {
        buffer = allocate(memory.device);
    }
    return buffer ? std::move(buffer) : spill_oldest(used_by);
}

void snapshot_pool::provide(const std::vector<std::shared_ptr<snapshot>> &wanted) {
    const uint64_t written_by = clock;
    memory.host->wait();
    // Another program may have taken the headroom since the last time.
    while (!entries.empty() && memory.free_bytes() < headroom_bytes) {
        if (!take_unused()) {
            spill_oldest(written_by);
        }
    }
    for (const auto &next : wanted) {
        touch(*next);
        if ((next->on_device = device_buffer(written_by))) {
            entries.push_back(next);
        } else if ((next->on_device = allocate(memory.locked))) {
            overflow.push_back(next);
        }
    }
}

void snapshot_pool::settle() {
    for (const auto &written : std::exchange(overflow, {})) {
        spill(*written);
    }
    while (entries.size() > capacity) {
        if (!take_unused()) {
            spill_oldest(clock);
        }
    }
    statistics().on_device =
        std::count_if(entries.begin(), entries.end(), [](const auto &e) { return e.use_count() > 1; });
}

} // namespace ambient
