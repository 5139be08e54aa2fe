#include "ambient/graph/placement.h"

#include <algorithm>

namespace ambient {
namespace {

bool is_cpu(ggml_backend_dev_t device) { return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU; }

// Newer trees load files in which the matrices that share an input are one tensor.
bool has_merged_matrices(const llama_layer &layer) {
    return layer.ssm_out ? !layer.wqkv || !layer.ssm_alpha : layer.wo && !layer.wq;
}

bool is_spread(const llama_model &model) {
    for (uint32_t layer = 0; layer < model.hparams.n_layer(); layer++) {
        if (model.dev_layer(layer) != engine_device(model)) {
            return true;
        }
    }
    return false;
}

bool has_f32_gates(const llama_layer &layer) {
    const auto is_f32 = [](const ggml_tensor *tensor) { return !tensor || tensor->type == GGML_TYPE_F32; };
    return is_f32(layer.ssm_conv1d) && is_f32(layer.ssm_dt) && is_f32(layer.ssm_a);
}

} // namespace

obstacle engine_obstacle(const llama_model &model, const llama_cparams &cparams) {
    const ggml_backend_dev_t device = engine_device(model);
    const bool is_merged = std::any_of(model.layers.begin(), model.layers.end(), has_merged_matrices);
    return first_of({
        {disabled_features() == all_features, obstacle::all_disabled},
        {is_spread(model), obstacle::spread_layers},
        {!has_kernel(device, mask_op()), obstacle::other_backend},
        {!is_cpu(device) && !cparams.offload_kqv, obstacle::caches_on_host},
        {is_merged || model.cls_out, obstacle::merged_matrices},
        {model.hparams.swa_type != LLAMA_SWA_TYPE_NONE, obstacle::sliding_window},
    });
}

obstacle state_obstacle(const llama_model &model) {
    const llama_hparams &hparams = model.hparams;
    if (hparams.ssm_d_state != delta_head || hparams.ssm_d_inner != hparams.ssm_dt_rank * delta_head ||
        hparams.ssm_d_conv != conv_history + 1 || hparams.ssm_n_group == 0 ||
        hparams.ssm_dt_rank % hparams.ssm_n_group != 0) {
        return obstacle::recurrent_shape;
    }
    return unless(std::all_of(model.layers.begin(), model.layers.end(), has_f32_gates), obstacle::recurrent_type);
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
