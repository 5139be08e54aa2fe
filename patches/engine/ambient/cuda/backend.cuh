// The CUDA backend's way into the engine.
#pragma once

#include "ggml-cuda/common.cuh"

namespace ambient::cuda {

// Whether `node` is ours and has no source on another card.
bool claims(const ggml_tensor *node, ggml_backend_dev_t device);

// Runs `node` if it is ours.
bool compute(ggml_backend_cuda_context &ctx, const ggml_tensor *node);

// Before ggml captures the graph that it files under `key`.
void prepare_capture(ggml_backend_cuda_context &ctx, const void *key);

// For the backend's table of functions. Null if the name is none of ours.
void *function_named(const char *name);

} // namespace ambient::cuda
