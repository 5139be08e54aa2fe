// How the trees keep the CUDA graphs that they have captured.
#pragma once

#include "ambient/tree/traits.h"
#include "ggml-cuda/common.cuh"

#if AMBIENT_TREE_DECLARES_CAPTURES_APART
#include "ggml-cuda/graph.cuh"
#endif

#ifdef USE_CUDA_GRAPH
namespace ambient::cuda {

// ggml drops a capture after ten seconds without use.
inline void stop_evicting_captures(ggml_backend_cuda_context &ctx) {
#if AMBIENT_TREE_PLANS_CAPTURE_EVICTION
    // A pause would bring the next sweep forward again.
    ctx.next_graph_eviction_time = INT64_MAX / 2;
#else
    ctx.last_graph_eviction_sweep = INT64_MAX / 2;
#endif
}

// Older trees would update the earlier capture in place. From sm_90 on, cuBLAS launches clusters of thread blocks whose
// shape depends on the batch, and an update keeps the old shape: the kernel then dies of an illegal instruction.
inline void avoid_stale_clusters([[maybe_unused]] ggml_backend_cuda_context &ctx, [[maybe_unused]] const void *key) {
#if !AMBIENT_TREE_UPDATES_CLUSTERS_SAFELY
    constexpr int first_with_clusters = 900;
    cudaGraphExec_t &earlier = ctx.cuda_graph(key)->instance;
    if (earlier && ggml_cuda_info().devices[ctx.device].cc >= first_with_clusters) {
        CUDA_CHECK(cudaGraphExecDestroy(earlier));
        earlier = nullptr;
    }
#endif
}

} // namespace ambient::cuda
#endif
