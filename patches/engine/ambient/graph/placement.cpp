#include "ambient/graph/placement.h"

#include "ambient/core/findings.h"
#include "ambient/ops/layout.h"

#include <algorithm>
#include <cstring>

namespace ambient {
namespace {

bool is_cpu(ggml_backend_dev_t device) { return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU; }

bool is_cuda(ggml_backend_dev_t device) {
    const ggml_backend_reg_t backend = ggml_backend_dev_backend_reg(device);
    return backend && std::strcmp(ggml_backend_reg_name(backend), "CUDA") == 0;
}

// Newer trees load files in which the matrices that share an input are one tensor.
bool has_merged_matrices(const llama_layer &layer) {
    return layer.ssm_out ? !layer.wqkv || !layer.ssm_alpha : layer.wo && !layer.wq;
}

} // namespace

const char *engine_obstacle(const llama_model &model, const llama_cparams &cparams) {
    if (disabled_features() == all_features) {
        return switched_off;
    }
    const ggml_backend_dev_t device = engine_device(model);
    for (uint32_t layer = 0; layer < model.hparams.n_layer(); layer++) {
        if (model.dev_layer(layer) != device) {
            return "the layers are spread over several devices";
        }
    }
    if (!is_cpu(device) && !is_cuda(device)) {
        return "it has kernels for CUDA and the CPU only";
    }
    if (!is_cpu(device) && !cparams.offload_kqv) {
        return "the caches are kept off the GPU";
    }
    if (model.cls_out || std::any_of(model.layers.begin(), model.layers.end(), has_merged_matrices)) {
        return "the file has merged matrices or a classifier";
    }
    return model.hparams.swa_type == LLAMA_SWA_TYPE_NONE ? nullptr : "the model has sliding-window attention";
}

const char *state_obstacle(const llama_model &model) {
    const llama_hparams &hparams = model.hparams;
    if (hparams.ssm_d_state != delta_head || hparams.ssm_d_inner != hparams.ssm_dt_rank * delta_head ||
        hparams.ssm_d_conv != conv_history + 1 || hparams.ssm_n_group == 0 ||
        hparams.ssm_dt_rank % hparams.ssm_n_group != 0) {
        return "it needs heads of 128 and a convolution of 4";
    }
    for (const llama_layer &layer : model.layers) {
        for (const ggml_tensor *tensor : {layer.ssm_conv1d, layer.ssm_dt, layer.ssm_a}) {
            if (tensor && tensor->type != GGML_TYPE_F32) {
                return "the convolution or the gates are not F32";
            }
        }
    }
    return nullptr;
}

bool is_resident(const llama_model &model, const ggml_tensor *tensor) {
    const ggml_backend_dev_t device = engine_device(model);
    return is_cpu(device) ? ggml_backend_buffer_is_host(tensor->buffer)
                          : ggml_backend_buffer_get_type(tensor->buffer) == ggml_backend_dev_buffer_type(device);
}

ggml_backend_t backend_of(ggml_backend_sched_t scheduler, ggml_backend_dev_t device) {
    for (int i = 0; i < ggml_backend_sched_get_n_backends(scheduler); i++) {
        if (ggml_backend_get_device(ggml_backend_sched_get_backend(scheduler, i)) == device) {
            return ggml_backend_sched_get_backend(scheduler, i);
        }
    }
    GGML_ABORT("the context has no backend for the device of its layers");
}

} // namespace ambient
