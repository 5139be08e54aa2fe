// The one place that names the ternary types and the rotations, which each tree keeps in its own way.
#pragma once

#include "ambient/tree/traits.h"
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

#if AMBIENT_TREE_GROUPS_HADAMARD_MAPS
inline const llama_hadamard_rotations &rotations_of(const llama_model &model) { return model.hdmd.rot; }
inline const llama_hadamard_rotations &inverses_of(const llama_model &model) { return model.hdmd.inv; }
#else
inline const llama_hadamard_rotations &rotations_of(const llama_model &model) { return model.hadamard_rotations; }
inline const llama_hadamard_rotations &inverses_of(const llama_model &model) { return model.hadamard_inverses; }
#endif

inline bool is_rotated(const llama_model &model, const ggml_tensor *weight) {
    return rotations_of(model).count(weight) != 0;
}

inline bool is_latent(const llama_model &model, const ggml_tensor *table) {
    return inverses_of(model).count(table) != 0;
}

inline std::optional<weight_format> ternary_format(ggml_type type) {
    return type == GGML_TYPE_PTQ1_0  ? weight_format::ptq1_0
           : type == GGML_TYPE_PQ2_0 ? weight_format::pq2_0
           : type == GGML_TYPE_Q2_0  ? weight_format::q2_0
                                     : std::optional<weight_format>();
}

inline std::optional<fold> fold_of(const llama_model &model, const ggml_tensor *weight) {
    if (!is_rotated(model, weight) || !ternary_format(weight->type)) {
        return std::nullopt;
    }
    const llama_hadamard_transform &transform = rotations_of(model).at(weight);
    const bool permuted = transform.perm_rep > 1;
    return fold{*ternary_format(weight->type), transform.rot->ne[0], transform.signs, permuted ? transform.perm_hd : 0,
                permuted ? transform.perm_nk : 0};
}

// Undoes the rotation of rows taken from an embedding table.
inline ggml_tensor *in_ordinary_basis(ggml_context *ctx, const llama_model &model, ggml_tensor *table,
                                      ggml_tensor *rows) {
    if (!is_latent(model, table)) {
        return rows;
    }
    const llama_hadamard_transform &transform = inverses_of(model).at(table);
    rows = llama_mul_mat_hadamard(ctx, rows, transform.rot);
    return transform.signs ? ggml_mul(ctx, rows, transform.signs) : rows;
}

// Rotates the input of a folded head.
inline ggml_tensor *in_basis_of_head(ggml_context *ctx, const llama_model &model, ggml_tensor *input) {
    const llama_hadamard_transform &transform = rotations_of(model).at(model.output);
    return llama_mul_mat_hadamard(ctx, transform.signs ? ggml_mul(ctx, input, transform.signs) : input, transform.rot);
}

} // namespace ambient
