// How the trees set a context's memory up, and hand its results out.
#pragma once

#include "ambient/tree/traits.h"
#include "llama-cparams.h"
#include "llama-memory-hybrid.h"
#include "llama-model.h"

namespace ambient {

// Whether the model was loaded without its weights, only to measure it.
inline bool is_empty(const llama_model &model) {
#if AMBIENT_TREE_ASKS_MODEL_IF_EMPTY
    return model.no_alloc();
#else
    return model.hparams.no_alloc;
#endif
}

// Upstream's memory of qwen35, with the KV cache and the positions but without a recurrent state.
class stateless_hybrid : public llama_memory_hybrid {
  protected:
    stateless_hybrid(const llama_model &model, const llama_memory_params &params, const llama_cparams &cparams,
                     uint32_t rollback_depth)
        : llama_memory_hybrid(
              model,
#if AMBIENT_TREE_TELLS_MEMORY_IF_EMPTY
              params.no_alloc,
#endif
              params.type_k, params.type_v, !cparams.flash_attn, cparams.n_ctx_seq,
#if AMBIENT_TREE_TELLS_MEMORY_ITS_PADDING
              1,
#endif
              model.hparams.n_swa, model.hparams.swa_type, GGML_TYPE_F32, GGML_TYPE_F32, cparams.n_seq_max,
              cparams.n_seq_max, rollback_depth, cparams.offload_kqv, cparams.kv_unified,
              [&](uint32_t layer) { return layer < model.hparams.n_layer() && !model.hparams.is_recr(layer); },
              [](uint32_t) { return false; }) {
    }
};

// In a unified cache, some trees would list each sequence's cells and mask only those. Our attention reads a whole
// mask. The parameters are the context's own, and it has not decided yet.
inline void ask_for_whole_masks([[maybe_unused]] const llama_cparams &cparams) {
#if AMBIENT_TREE_MAY_LIST_CELLS
    const_cast<llama_cparams &>(cparams).auto_fkvr = false;
#endif
}

// Otherwise hidden states come in the order of the micro-batches, although drafters read them in the batch's.
constexpr bool orders_hidden_rows = AMBIENT_TREE_ORDERS_HIDDEN_ROWS;

} // namespace ambient
