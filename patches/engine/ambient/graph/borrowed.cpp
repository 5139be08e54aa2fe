// A DFlash drafter has neither an embedding nor a head, and takes the model's. Its graph is upstream's, which looks for
// rotations only among the drafter's own weights, so with a folded model every draft would be noise.
//
// The two nodes are replaced once that graph is built. That needs no hook in code which differs between the trees, and
// it leaves a tree alone that rotates them itself.
#include "ambient/graph/builder.h"
#include "ambient/graph/graphs.h"
#include "llama-context.h"

namespace ambient {
namespace {

const ggml_tensor *through_views(const ggml_tensor *tensor) { return tensor->view_src ? tensor->view_src : tensor; }

bool is_transform(const ggml_tensor *node) {
    return node->op == GGML_OP_MUL_MAT && node->op_params[1] == GGML_HINT_SRC0_IS_HADAMARD;
}

// Others point at `node`, so it takes on the contents of `result`, which is no view and has no reader yet.
void replace(ggml_tensor *node, const ggml_tensor *result) {
    const ggml_tensor old = *node;
    *node = *result;
    node->flags = old.flags;
    ggml_set_name(node, old.name);
}

class borrowed_head : public builder {
  public:
    borrowed_head(const llama_model &drafter, const llm_graph_params &params) : builder(drafter, params) {}

    // False where our kernels do not take this product.
    bool take_over(ggml_tensor *product) {
        const matrix head = {product->src[0], nullptr};
        pending_input input = {prologue::none, product->src[1]};
        if (!ggml_is_matrix(input.x) || !ggml_is_contiguous(input.x) || !is_ours(head, input.columns())) {
            return false;
        }
        replace(product, project(input, {head})[0]);
        ggml_backend_sched_set_tensor_backend(sched, product, backend);
        return true;
    }
};

} // namespace

void unfold_borrowed_weights(const llama_model &drafter, const llm_graph_params &params) {
    if (!params.cparams.ctx_other) {
        return;
    }
    const llama_model &lender = params.cparams.ctx_other->get_model();
    ggml_context *ctx = params.res->get_ctx();
    ggml_cgraph *graph = params.res->get_gf();
    if (params.res->t_logits) { // some trees add the head later
        ggml_build_forward_expand(graph, params.res->t_logits);
    }
    const std::vector<ggml_tensor *> nodes(ggml_graph_nodes(graph),
                                           ggml_graph_nodes(graph) + ggml_graph_n_nodes(graph));
    const auto is_transformed = [&](const ggml_tensor *rows) {
        return std::any_of(nodes.begin(), nodes.end(), [&](const ggml_tensor *node) {
            return is_transform(node) && through_views(node->src[1]) == rows;
        });
    };
    bool has_changed = false;
    for (ggml_tensor *node : nodes) {
        ggml_tensor *weight = node->src[0], *input = node->src[1];
        if (node->op == GGML_OP_GET_ROWS && is_latent(lender, weight) && !is_transformed(node)) {
            replace(node, ggml_cont(ctx, in_ordinary_basis(ctx, lender, weight, ggml_get_rows(ctx, weight, input))));
            has_changed = true;
        } else if (node->op == GGML_OP_MUL_MAT && weight == lender.output && is_rotated(lender, weight) &&
                   !is_transform(through_views(input))) {
            if (!params.cparams.ambient->target || !borrowed_head(drafter, params).take_over(node)) {
                node->src[1] = in_basis_of_head(ctx, lender, input);
            }
            has_changed = true;
        }
    }
    // The new nodes come before their first reader, and the others keep their order.
    if (has_changed) {
        ggml_graph_clear(graph);
        for (ggml_tensor *node : nodes) {
            ggml_build_forward_expand(graph, node);
        }
    }
}

} // namespace ambient
