#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "the ambient engine needs compute capability 8.0 or later: set CMAKE_CUDA_ARCHITECTURES to 86 or 89, say"
#endif

#include "ambient.cuh"

#include "ambient/attend.cuh"
#include "ambient/fetch.cuh"
#include "ambient/mask.cuh"
#include "ambient/node.h"
#include "ambient/pick.cuh"
#include "ambient/project.cuh"
#include "ambient/quantise.cuh"
#include "ambient/recur.cuh"
#include "ambient/rotate.cuh"

namespace ambient::cuda {

bool claims(const ggml_tensor *node, ggml_backend_dev_t device) {
    return is_ours(node) && std::none_of(std::begin(node->src), std::end(node->src), [&](const ggml_tensor *source) {
               return source && source->buffer && !ggml_backend_buffer_is_host(source->buffer) &&
                      ggml_backend_buft_get_device(ggml_backend_buffer_get_type(source->buffer)) != device;
           });
}

bool compute(ggml_backend_cuda_context &ctx, const ggml_tensor *node) {
    if (!is_ours(node) || !(node->flags & GGML_TENSOR_FLAG_COMPUTE)) {
        return false;
    }
    const launch_target target = {ctx.stream(), ctx.device, ggml_cuda_info().devices[ctx.device].nsm};
    switch (params_of(node).id) {
    case op_id::quantise:
        run(decode<quantise_op>(node), target);
        break;
    case op_id::project: {
        const project_op op = decode<project_op>(node);
        ggml_cuda_pool_alloc<float> scratch(ctx.pool());
        const size_t floats = scratch_floats(op, target);
        run(op, floats ? scratch.alloc(floats) : nullptr, target);
        break;
    }
    case op_id::recur:
        run(decode<recur_op>(node), target);
        break;
    case op_id::rotate:
        run(decode<rotate_op>(node), target);
        break;
    case op_id::attend:
        run(decode<attend_op>(node), target);
        break;
    case op_id::pick:
        run(decode<pick_op>(node), target);
        break;
    case op_id::mask:
        run(decode<mask_op>(node), target);
        break;
    case op_id::fetch:
        run(decode<fetch_op>(node), target);
        break;
    }
    CUDA_CHECK(cudaGetLastError());
    return true;
}

} // namespace ambient::cuda
