// A bounded pool of device buffers for snapshots, shared by all sequences.
#pragma once

#include "ambient/ops/addresses.h"
#include "ambient/state/host-tier.h"
#include "ambient/state/snapshots.h"
#include "ggml-cpp.h"

#include <functional>
#include <vector>

namespace ambient {

struct snapshot {
    llama_seq_id sequence; // that it was taken from
    llama_pos position;
    uint64_t last_use = 0;

    // One or both, once it is taken.
    ggml_backend_buffer_ptr on_device = nullptr;
    std::shared_ptr<const blob> on_host = nullptr;

    // False until a decode has passed its position, and for good if there was no memory for it.
    bool is_taken() const { return on_device || on_host; }
};

// Some floats of a buffer, as a tensor that ggml can copy.
ggml_tensor floats_at(ggml_backend_buffer_t buffer, void *start, size_t count);

// Where a pool's buffers come from.
struct pool_memory {
    ggml_backend_buffer_type_t device;
    ggml_backend_buffer_type_t locked; // host memory that kernels can write to; may be null
    std::function<size_t()> free_bytes;
    std::shared_ptr<host_tier> host;
    ggml_backend_dev_t writer = nullptr;

    // For a kernel. Null if none can reach it.
    void *address_of(ggml_backend_buffer_t buffer) const { return address_on(writer, buffer); }

    static pool_memory of(ggml_backend_dev_t device);
};

// Its caller sees to it that no kernel is running when a buffer is read, reused or freed.
class snapshot_pool {
  public:
    // What the pool leaves free on the device: ggml aborts if it cannot capture a graph or grow its scratch space.
    static constexpr size_t headroom_bytes = 256 << 20;

    snapshot_pool(pool_memory memory, size_t floats, size_t capacity);

    // Gives each a buffer that kernels can write to, unless there is no such memory. They write all of them at once, so
    // together they may exceed the pool's size until `settle`.
    void provide(const std::vector<std::shared_ptr<snapshot>> &wanted);

    void settle();
    void touch(snapshot &used) { used.last_use = ++clock; }

    // Starts to copy it to the host, unless it is there. Null if the host has no memory.
    std::shared_ptr<const blob> host_copy(transfer &copies, const snapshot &copied) const;

    // One that the next few snapshots would push off the device, and that has no copy on the host; or null.
    snapshot *next_to_mirror();

    size_t bytes() const { return floats * sizeof(float); }
    size_t device_bytes() const { return buffers() * bytes(); }

    const pool_memory memory;

  private:
    using entry_list = std::vector<std::shared_ptr<snapshot>>;

    const size_t floats, capacity;
    uint64_t clock = 0;

    entry_list entries;
    std::vector<ggml_backend_buffer_ptr> unused;

    // Being written to locked memory, because the device had no room.
    entry_list overflow;

    size_t buffers() const { return entries.size() + unused.size(); }
    void release_dropped();
    ggml_backend_buffer_ptr allocate(ggml_backend_buffer_type_t type) const;
    ggml_backend_buffer_ptr spill(snapshot &moved) const;
    ggml_backend_buffer_ptr reclaim(uint64_t used_by);
    ggml_backend_buffer_ptr device_buffer(uint64_t used_by);
};

} // namespace ambient
