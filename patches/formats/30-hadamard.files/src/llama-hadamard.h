// The Hadamard contract: weights stored in a rotated basis, and the transforms that their inputs need.
#pragma once

#include "ggml-cpp.h"

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

struct llama_model;
struct llama_model_loader;

struct llama_hadamard_transform {
    ggml_tensor *rot = nullptr;
    ggml_tensor *signs = nullptr; // null in identity mode

    // With perm_rep > 1, the input's heads are regrouped first.
    int64_t perm_hd = 0;
    int64_t perm_nk = 0;
    int64_t perm_rep = 0;
};

using llama_hadamard_rotations = std::unordered_map<const ggml_tensor *, llama_hadamard_transform>;

// Rotated inputs of one graph, by (input, rot).
using llama_hadamard_memo = std::map<std::pair<const ggml_tensor *, const ggml_tensor *>, ggml_tensor *>;

// Owns a model's rot and signs tensors.
using llama_hadamard_storage = std::vector<std::pair<ggml_context_ptr, ggml_backend_buffer_ptr>>;

// Fills the model's maps from the file's keys. Throws on anything that the contract does not allow.
void llama_load_hadamard(llama_model &model, const llama_model_loader &loader);

// The input as `weight` needs it; unchanged if the weight is not folded.
ggml_tensor *llama_hadamard_forward(ggml_context *ctx, const llama_hadamard_rotations &rotations,
                                    llama_hadamard_memo &memo, const ggml_tensor *weight, ggml_tensor *input);

// Rows of `table` in the ordinary basis.
ggml_tensor *llama_hadamard_inverse(ggml_context *ctx, const llama_hadamard_rotations &inverses,
                                    const ggml_tensor *table, ggml_tensor *rows);

// Throws if a stock node of the graph uses a rotated weight without its transform.
void llama_verify_hadamard_graph(ggml_cgraph *graph, const llama_hadamard_rotations &rotations,
                                 const llama_hadamard_rotations &inverses);
