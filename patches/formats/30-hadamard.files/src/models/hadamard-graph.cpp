#include "llama-hadamard.h"
#include "llama-impl.h"

#include <set>
#include <stdexcept>

namespace {

const ggml_tensor *through_views(const ggml_tensor *tensor) {
    while (tensor->op == GGML_OP_RESHAPE || tensor->op == GGML_OP_VIEW) {
        tensor = tensor->src[0];
    }
    return tensor;
}

bool is_transform(const ggml_tensor *node) {
    return node->op == GGML_OP_MUL_MAT && node->op_params[1] == GGML_HINT_SRC0_IS_HADAMARD;
}

} // namespace

ggml_tensor *llama_hadamard_forward(ggml_context *ctx, const llama_hadamard_rotations &rotations,
                                    llama_hadamard_memo &memo, const ggml_tensor *weight, ggml_tensor *input) {
    const auto found = rotations.find(weight);
    if (found == rotations.end()) {
        return input;
    }
    const llama_hadamard_transform &transform = found->second;
    ggml_tensor *&rotated = memo[{input, transform.rot}];
    if (!rotated) {
        ggml_tensor *x = input;
        if (transform.perm_rep > 1) {
            x = ggml_is_contiguous(x) ? x : ggml_cont(ctx, x);
            x = ggml_reshape_4d(ctx, x, transform.perm_hd, transform.perm_nk, transform.perm_rep, ggml_nrows(input));
            x = ggml_cont(ctx, ggml_permute(ctx, x, 0, 2, 1, 3));
            x = ggml_reshape(ctx, x, input);
        }
        if (transform.signs) {
            x = ggml_mul(ctx, x, transform.signs);
        }
        rotated = llama_mul_mat_hadamard(ctx, x, transform.rot);
    }
    return rotated;
}

ggml_tensor *llama_hadamard_inverse(ggml_context *ctx, const llama_hadamard_rotations &inverses,
                                    const ggml_tensor *table, ggml_tensor *rows) {
    const auto found = inverses.find(table);
    if (found == inverses.end()) {
        return rows;
    }
    rows = llama_mul_mat_hadamard(ctx, rows, found->second.rot);
    return found->second.signs ? ggml_mul(ctx, rows, found->second.signs) : rows;
}

void llama_verify_hadamard_graph(ggml_cgraph *graph, const llama_hadamard_rotations &rotations,
                                 const llama_hadamard_rotations &inverses) {
    std::set<const ggml_tensor *> untransformed_lookups;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const ggml_tensor *node = ggml_graph_node(graph, i);
        if (node->op == GGML_OP_GET_ROWS && inverses.count(node->src[0])) {
            untransformed_lookups.insert(node);
        } else if (is_transform(node)) {
            untransformed_lookups.erase(through_views(node->src[1]));
        } else if ((node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) && rotations.count(node->src[0])) {
            const ggml_tensor *input = through_views(node->src[1]);
            if (!is_transform(input) || input->src[0] != rotations.at(node->src[0]).rot) {
                throw std::runtime_error(format("prism.hadamard: this graph multiplies by the folded weight %s without "
                                                "transforming its input",
                                                node->src[0]->name));
            }
        }
    }
    if (!untransformed_lookups.empty()) {
        throw std::runtime_error(
            "prism.hadamard: this graph reads the rotated embedding table without transforming it");
    }
}
