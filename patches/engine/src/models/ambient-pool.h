// A bounded pool of device buffers for snapshots, shared by all sequences.
#pragma once

#include "ambient-api.h"
#include "ggml-cpp.h"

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

// Its caller sees to it that no kernel is running when a buffer is read, reused or freed.
class snapshot_pool {
  public:
    snapshot_pool(ggml_backend_buffer_type_t type, size_t floats) : type(type), floats(floats) {}
    ~snapshot_pool();

    void resize(size_t count);

    // Gives each a device buffer, unless the device has no memory and nothing left to move out. The kernels write
    // all of them at once, so together they may exceed the pool's size until `settle`.
    void provide(const std::vector<std::shared_ptr<snapshot>> &wanted);

    void settle();
    void touch(snapshot &used) { used.last_use = ++clock; }

  private:
    const ggml_backend_buffer_type_t type;
    const size_t floats;
    size_t capacity = 0;
    uint64_t clock = 0;

    // An entry that nobody else holds only keeps its buffer for the next.
    std::vector<std::shared_ptr<snapshot>> entries;

    ggml_backend_buffer_ptr take_unused();
    ggml_backend_buffer_ptr spill_oldest(uint64_t used_by);
};

} // namespace ambient
