// What the engine can do for a model where it was loaded.
#pragma once

#include "ambient/core/findings.h"
#include "ambient/ops/node.h"
#include "llama-cparams.h"
#include "llama-model.h"

namespace ambient {

// Why the engine leaves this context to upstream altogether. Otherwise all layers are on `engine_device`.
obstacle engine_obstacle(const llama_model &model, const llama_cparams &cparams);

// Why the recurrent state stays upstream's although the engine runs.
obstacle state_obstacle(const llama_model &model);

inline ggml_backend_dev_t engine_device(const llama_model &model) { return model.dev_layer(0); }

// Whether the device's backend would run such an operation.
template <typename Op> bool has_kernel(ggml_backend_dev_t device, const Op &op) {
    ggml_tensor node = {};
    node.op = GGML_OP_CUSTOM;
    encode(&node, op);
    return ggml_backend_dev_supports_op(device, &node);
}

// Whether our nodes can read `tensor` where it lies, as plain bytes.
bool is_resident(const llama_model &model, const ggml_tensor *tensor);

// The backend of a context that runs on `device`.
ggml_backend_t backend_of(ggml_backend_sched_t scheduler, ggml_backend_dev_t device);

} // namespace ambient
