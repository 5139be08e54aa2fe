// A bounded pool of device buffers for snapshots, shared by all sequences.
#pragma once

#include "ambient/state/snapshots.h"
#include "ggml-cpp.h"

#include <functional>
#include <vector>

namespace ambient {

struct snapshot {
    llama_seq_id sequence; // that it was taken from
    llama_pos position;
    uint64_t last_use = 0;

    // One of the two, once it is taken.
    ggml_backend_buffer_ptr on_device;
    std::unique_ptr<float[]> on_host;
};

// Some floats of a buffer, as a tensor that ggml can copy.
ggml_tensor floats_at(ggml_backend_buffer_t buffer, void *start, size_t count);

// Where a pool's buffers come from.
struct pool_memory {
    ggml_backend_buffer_type_t device;
    ggml_backend_buffer_type_t locked; // host memory that kernels can write to; may be null
    std::function<size_t()> free_bytes;

    static pool_memory of(ggml_backend_dev_t device);
};

// Its caller sees to it that no kernel is running when a buffer is read, reused or freed.
class snapshot_pool {
  public:
    // What the pool leaves free on the device: ggml aborts if it cannot capture a graph or grow its scratch space.
    static constexpr size_t headroom_bytes = 256 << 20;

    snapshot_pool(pool_memory memory, size_t floats, size_t capacity);
    ~snapshot_pool();

    // Gives each a buffer that kernels can write to, unless there is no such memory. They write all of them at once, so
    // together they may exceed the pool's size until `settle`.
    void provide(const std::vector<std::shared_ptr<snapshot>> &wanted);

    void settle();
    void touch(snapshot &used) { used.last_use = ++clock; }

    size_t device_bytes() const { return entries.size() * bytes(); }

  private:
    using entry_list = std::vector<std::shared_ptr<snapshot>>;

    const pool_memory memory;
    const size_t floats, capacity;
    uint64_t clock = 0;

    // An entry that nobody else holds only keeps its buffer for the next.
    entry_list entries;

    // Being written to locked memory, because the device had no room.
    entry_list overflow;

    size_t bytes() const { return floats * sizeof(float); }
    ggml_backend_buffer_ptr allocate(ggml_backend_buffer_type_t type) const;
    ggml_backend_buffer_ptr take_unused();
    ggml_backend_buffer_ptr spill(snapshot &moved) const;
    ggml_backend_buffer_ptr spill_oldest(uint64_t used_by);
    ggml_backend_buffer_ptr device_buffer(uint64_t used_by);
};

} // namespace ambient
