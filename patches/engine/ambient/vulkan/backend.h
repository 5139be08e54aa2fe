// The Vulkan backend's way into the engine.
#pragma once

#include "ambient/tree/vulkan.h"

namespace ambient::vulkan {

// Whether our shaders run `node` on the device of that number.
bool claims(const ggml_tensor *node, size_t device);

// Records `node` if it is such a one.
bool compute(ggml_backend_vk_context &context, const ggml_tensor *node);

// ggml submits work in portions by this measure, since a driver resets a card that is long busy with one.
uint64_t flops_of(const ggml_tensor *node);

// Our nodes write to some of their sources, so ggml cannot tell which of them may change places.
bool keeps_order(ggml_cgraph *graph);

// For the backend's table of functions. Null if the name is none of ours.
void *function_named(ggml_backend_reg_t backend, const char *name);

} // namespace ambient::vulkan
