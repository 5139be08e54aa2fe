// The tokens that drafts are chosen from, for all slots together. Scoring only these saves reading most of the head.
#pragma once

#include "ambient/graph/round.h"
#include "ggml-cpp.h"

namespace ambient {

class LLAMA_API draft_vocabulary {
  public:
    // Whether --spec-draft-vocab leaves out enough of this model's tokens to be worth a list.
    static bool narrows(const llama_model &model);

    // It stays empty where the drafter is to score every token.
    draft_vocabulary(const llama_context *target, const llama_context *drafter);

    nominations tensors;

  private:
    ggml_context_ptr context;
    ggml_backend_buffer_ptr buffer;
};

} // namespace ambient
