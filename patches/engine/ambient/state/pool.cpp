#include "ambient/state/pool.h"

#include "ambient/core/options.h"

#include <algorithm>
#include <utility>

namespace ambient {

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
            std::make_shared<host_tier>(device), device};
}

snapshot_pool::snapshot_pool(pool_memory memory, size_t floats, size_t capacity)
    : memory(std::move(memory)), floats(floats), capacity(capacity) {
    statistics().device_capacity = capacity;
}

// Where no pages can be locked, ggml hands out ordinary ones, which no kernel can reach.
ggml_backend_buffer_ptr snapshot_pool::allocate(ggml_backend_buffer_type_t type) const {
    ggml_backend_buffer_ptr buffer(type ? ggml_backend_buft_alloc_buffer(type, bytes()) : nullptr);
    const bool is_of_type = buffer && ggml_backend_buffer_get_type(buffer.get()) == type;
    return is_of_type && memory.address_of(buffer.get()) ? std::move(buffer) : nullptr;
}

// A snapshot that nobody else holds leaves its buffer to the next, once no copy reads it. The others are put in the
// order of their last use.
void snapshot_pool::release_dropped() {
    const auto dropped = std::partition(entries.begin(), entries.end(), [](auto &e) { return e.use_count() > 1; });
    for (auto each = dropped; each != entries.end(); ++each) {
        if ((*each)->on_host) {
            (*each)->on_host->await();
        }
        unused.push_back(std::move((*each)->on_device));
    }
    entries.erase(dropped, entries.end());
    std::sort(entries.begin(), entries.end(), [](auto &a, auto &b) { return a->last_use < b->last_use; });
}

std::shared_ptr<const blob> snapshot_pool::host_copy(transfer &copies, const snapshot &copied) const {
    const std::shared_ptr<const blob> copy = copied.on_host ? copied.on_host : memory.host->allocate(bytes());
    if (copy && !copied.on_host) {
        const ggml_backend_buffer_t buffer = copied.on_device.get();
        const ggml_tensor source = floats_at(buffer, ggml_backend_buffer_get_base(buffer), floats);
        copies.copy_out(&source, 0, *copy, 0, bytes());
    }
    return copy;
}

snapshot *snapshot_pool::next_to_mirror() {
    constexpr size_t of_a_new_room = 4;
    release_dropped();
    const size_t staying = std::min(entries.size(), capacity - std::min(capacity, of_a_new_room));
    const auto found = std::find_if(entries.begin(), entries.end() - staying, [](auto &e) { return !e->on_host; });
    return found == entries.end() - staying ? nullptr : found->get();
}

ggml_backend_buffer_ptr snapshot_pool::spill(snapshot &moved) const {
    transfer copies(*memory.host);
    moved.on_host = host_copy(copies, moved);
    statistics().spills++;
    return std::move(moved.on_device);
}

// An unused buffer, or else that of the oldest snapshot, unless it was used after that time.
ggml_backend_buffer_ptr snapshot_pool::reclaim(uint64_t used_by) {
    ggml_backend_buffer_ptr buffer;
    if (!unused.empty()) {
        buffer = std::move(unused.back());
        unused.pop_back();
    } else if (!entries.empty() && entries.front()->last_use <= used_by) {
        buffer = spill(*entries.front());
        entries.erase(entries.begin());
    }
    return buffer;
}

ggml_backend_buffer_ptr snapshot_pool::device_buffer(uint64_t used_by) {
    ggml_backend_buffer_ptr buffer = !unused.empty() || entries.size() >= capacity ? reclaim(used_by) : nullptr;
    if (!buffer && memory.free_bytes() >= bytes() + headroom_bytes) {
        buffer = allocate(memory.device);
    }
    return buffer ? std::move(buffer) : reclaim(used_by);
}

void snapshot_pool::provide(const std::vector<std::shared_ptr<snapshot>> &wanted) {
    const uint64_t written_by = clock;
    release_dropped();
    // Another program may have taken the headroom since the last time.
    while (buffers() > 0 && memory.free_bytes() < headroom_bytes) {
        reclaim(written_by);
    }
    for (const auto &next : wanted) {
        touch(*next);
        next->on_device = device_buffer(written_by);
        if (next->on_device) {
            entries.push_back(next);
            continue;
        }
        next->on_device = allocate(memory.locked);
        if (next->on_device) {
            overflow.push_back(next);
        }
    }
}

void snapshot_pool::settle() {
    for (const auto &written : std::exchange(overflow, {})) {
        spill(*written);
    }
    release_dropped();
    while (buffers() > capacity) {
        reclaim(clock);
    }
    statistics().on_device = entries.size();
}

} // namespace ambient
