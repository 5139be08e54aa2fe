// The one place that names what only the PrismML fork has (and mainline with our formats patch).
#pragma once

#include "ambient/tree/weight-format.h"
#include "llama-impl.h"
#include "llama-model.h"

#include <optional>

namespace ambient {

// A ternary weight, and the transform that its input needs.
struct fold {
    weight_format format;
    int64_t block_size;
    ggml_tensor *signs; // may be null
    int64_t head_size;  // 0 when heads are not permuted
    int64_t key_heads;

    bool operator==(const fold &other) const {
        return format == other.format && block_size == other.block_size && signs == other.signs &&
               head_size == other.head_size && key_heads == other.key_heads;
    }
};

inline bool is_rotated(const llama_model &model, const ggml_tensor *weight) {
    return model.hadamard_rotations.count(weight) != 0;
}

inline std::optional<fold> fold_of(const llama_model &model, const ggml_tensor *weight) {
    const auto found = model.hadamard_rotations.find(weight);
    if (found == model.hadamard_rotations.end() ||
        (weight->type != GGML_TYPE_PTQ1_0 && weight->type != GGML_TYPE_PQ2_0)) {
        return std::nullopt;
    }
    const llama_hadamard_transform &transform = found->second;
    const bool permuted = transform.perm_rep > 1;
    return fold{weight->type == GGML_TYPE_PTQ1_0 ? weight_format::ptq1_0 : weight_format::pq2_0, transform.rot->ne[0],
                transform.signs, permuted ? transform.perm_hd : 0, permuted ? transform.perm_nk : 0};
}

// Undoes the rotation of rows taken from an embedding table.
inline ggml_tensor *in_ordinary_basis(ggml_context *ctx, const llama_model &model, ggml_tensor *table,
                                      ggml_tensor *rows) {
    const auto found = model.hadamard_inverses.find(table);
    if (found == model.hadamard_inverses.end()) {
        return rows;
    }
    rows = llama_mul_mat_hadamard(ctx, rows, found->second.rot);
    return found->second.signs ? ggml_mul(ctx, rows, found->second.signs) : rows;
}

} // namespace ambient
