#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "the ambient engine needs compute capability 8.0 or later: set CMAKE_CUDA_ARCHITECTURES to 86 or 89, say"
#endif

#include "ambient/cuda/backend.cuh"

#include "ambient/cuda/adapt.cuh"
#include "ambient/cuda/attend.cuh"
#include "ambient/cuda/fetch.cuh"
#include "ambient/cuda/mask.cuh"
#include "ambient/cuda/pick.cuh"
#include "ambient/cuda/project.cuh"
#include "ambient/cuda/quantise.cuh"
#include "ambient/cuda/rank.cuh"
#include "ambient/cuda/recur.cuh"
#include "ambient/cuda/rotate.cuh"
#include "ambient/ops/locking.h"
#include "ambient/ops/node.h"
#include "ambient/tree/captures.cuh"

namespace ambient::cuda {

bool claims(const ggml_tensor *node, ggml_backend_dev_t device) {
    return is_ours(node) && std::none_of(std::begin(node->src), std::end(node->src), [&](const ggml_tensor *source) {
               return source && source->buffer && !ggml_backend_buffer_is_host(source->buffer) &&
                      ggml_backend_buft_get_device(ggml_backend_buffer_get_type(source->buffer)) != device;
           });
}

// Runs the product's deferred quantiser, unless the product can.
static product_duties prepare_product(const ggml_tensor *node, const launch_target &target) {
    using traits = op_traits<project_op>;
    product_duties duties = {decode<quantise_op>(node->src[traits::quantiser])};
    if (node->src[traits::held_inputs]) {
        duties.signals = can_fuse(duties.input, decode<project_op>(node)) ? signals_of(target.stream) : nullptr;
        if (!duties.signals) {
            run(duties.input, target);
        }
    }
    for (int i = 0; i < traits::most_next_matrices; i++) {
        if (const ggml_tensor *matrix = node->src[traits::next_matrices + i]) {
            duties.next.weights.rows[i] = int32_t(matrix->ne[1]);
            duties.next.weights.weights[i] = static_cast<const uint8_t *>(matrix->data);
            duties.next.row_bytes = int(matrix->nb[1]);
            duties.next.bytes = duties.input.prefetch_kib * 1024;
        }
    }
    return duties;
}

bool compute(ggml_backend_cuda_context &ctx, const ggml_tensor *node) {
    if (!is_ours(node) || !(node->flags & GGML_TENSOR_FLAG_COMPUTE)) {
        return false;
    }
    const launch_target target = {ctx.stream(), ctx.device, ggml_cuda_info().devices[ctx.device].nsm};
    const auto run_with_scratch = [&](const auto &op, const auto &...more) {
        ggml_cuda_pool_alloc<uint8_t> scratch(ctx.pool());
        run(op, needs_scratch(op) ? scratch.alloc(scratch_bytes) : nullptr, target, more...);
    };
    switch (params_of(node).id) {
    case op_id::quantise:
        if (const auto op = decode<quantise_op>(node); !op.is_deferred) {
            run(op, target);
        }
        break;
    case op_id::project:
        run_with_scratch(decode<project_op>(node), prepare_product(node, target));
        break;
    case op_id::adapt:
        run(decode<adapt_op>(node), target);
        break;
    case op_id::recur:
        run_with_scratch(decode<recur_op>(node));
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
    case op_id::nominate:
        run(decode<nominate_op>(node), target);
        break;
    case op_id::sift:
        run(decode<sift_op>(node), target);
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

void *function_named(const char *name) {
    const page_locker lock = [](void *start, size_t bytes) {
        const cudaError_t error =
            bytes ? cudaHostRegister(start, bytes, cudaHostRegisterPortable) : cudaHostUnregister(start);
        if (error != cudaSuccess) {
            cudaGetLastError();
        }
        return error == cudaSuccess;
    };
    return std::strcmp(name, page_locker_name) == 0 ? reinterpret_cast<void *>(lock) : nullptr;
}

#ifdef USE_CUDA_GRAPH
// ggml drops a capture after ten seconds without use, which is a short pause in a room. We bound their number instead.
static void keep_latest_captures(ggml_backend_cuda_context &ctx, const void *key) {
    constexpr size_t most_kept = 48;
    stop_evicting_captures(ctx);
    const auto last_use = [&](const auto &filed) {
        return filed.first == key ? INT64_MAX : filed.second->last_used_time;
    };
    while (ctx.cuda_graphs.size() > most_kept) {
        ctx.cuda_graphs.erase(
            std::min_element(ctx.cuda_graphs.begin(), ctx.cuda_graphs.end(),
                             [&](const auto &a, const auto &b) { return last_use(a) < last_use(b); }));
    }
}
#endif

void prepare_capture([[maybe_unused]] ggml_backend_cuda_context &ctx, [[maybe_unused]] const void *key) {
#ifdef USE_CUDA_GRAPH
    if (enabled(feature::captures)) {
        keep_latest_captures(ctx, key);
    }
    if (disabled_features() != all_features) {
        avoid_stale_clusters(ctx, key);
    }
#endif
}

} // namespace ambient::cuda
