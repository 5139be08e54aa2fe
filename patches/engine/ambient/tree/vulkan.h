// What the engine takes from ggml's Vulkan backend, whose types no header declares in the older trees. Devices go by
// ggml's numbers. See vulkan-inside.h for the definitions.
#pragma once

#include "ggml-backend.h"

#include <vulkan/vulkan_core.h>

struct ggml_backend_vk_context;

namespace ambient::tree {

struct vulkan_handles {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice logical;
    bool has_byte_dots, has_matrices; // which ggml has switched on, and trusts on this driver
};

vulkan_handles handles_of(size_t device);
size_t device_of(const ggml_backend_vk_context &context);

// Of what ggml calls `data` in one of the device's buffers, or in host memory if `buffer` is null or the host's. Null
// if the device cannot reach it.
void *device_address(size_t device, ggml_backend_buffer_t buffer, const void *data);

struct vulkan_commands {
    VkCommandBuffer buffer;
    bool follows_barrier;
};

// For the node that ggml is about to record. The nodes that it meant to fuse with that one are recorded apart.
vulkan_commands take_over_node(ggml_backend_vk_context &context);

} // namespace ambient::tree
