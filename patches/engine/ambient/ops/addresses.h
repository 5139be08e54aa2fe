// Where a kernel finds a buffer. On the CPU and with CUDA that is where ggml says; Vulkan has addresses of its own.
#pragma once

#include "ggml-backend.h"

namespace ambient {

// The name under which a backend gives it out.
constexpr const char *address_finder_name = "ambient_device_address";
using address_finder = void *(*)(ggml_backend_dev_t device, ggml_backend_buffer_t buffer);

// Null if the device cannot reach the buffer.
inline void *address_on(ggml_backend_dev_t device, ggml_backend_buffer_t buffer) {
    const ggml_backend_reg_t backend = device ? ggml_backend_dev_backend_reg(device) : nullptr;
    void *find = backend ? ggml_backend_reg_get_proc_address(backend, address_finder_name) : nullptr;
    return find ? reinterpret_cast<address_finder>(find)(device, buffer) : ggml_backend_buffer_get_base(buffer);
}

} // namespace ambient
