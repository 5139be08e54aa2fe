// Defines vulkan.h. A hook includes this in ggml-vulkan.cpp, after the types and functions that it uses.
#pragma once

#include "ambient/tree/vulkan.h"

namespace ambient::tree {

vulkan_handles handles_of(size_t index) {
    const vk_device device = ggml_vk_get_device(index);
    return {vk_instance.instance, device->physical_device, device->device, device->integer_dot_product,
            device->coopmat_support};
}

size_t device_of(const ggml_backend_vk_context &context) { return context.device->idx; }

void *device_address(size_t device, ggml_backend_buffer_t buffer, const void *data) {
    if (buffer && !ggml_backend_buffer_is_host(buffer)) {
        const uint64_t start = static_cast<ggml_backend_vk_buffer_context *>(buffer->context)->dev_buffer->bda_addr;
        return reinterpret_cast<void *>(start + reinterpret_cast<uint64_t>(data) -
                                        reinterpret_cast<uint64_t>(vk_ptr_base));
    }
    vk_buffer pinned;
    size_t offset = 0;
    ggml_vk_host_get(ggml_vk_get_device(device), data, pinned, offset);
    return pinned && pinned->bda_addr ? reinterpret_cast<void *>(pinned->bda_addr + offset) : nullptr;
}

vulkan_commands take_over_node(ggml_backend_vk_context &context) {
    context.num_additional_fused_ops = 0;
    // ggml lists the nodes since its last barrier, and has just added this one. The list starts empty too, but the
    // first node may follow a copy.
    const auto &recorded = context.tensor_ctxs;
    const bool is_first = std::all_of(recorded.begin(), recorded.end(), [](const auto &it) { return it.expired(); });
    return {ggml_vk_get_compute_ctx(&context)->s->buffer->buf, !is_first && context.unsynced_nodes_written.size() == 1};
}

} // namespace ambient::tree
