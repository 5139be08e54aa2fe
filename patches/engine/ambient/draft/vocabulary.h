// The tokens that drafts are chosen from, for all slots together. Scoring only these saves reading most of the head.
// The list doubles when the drafts that it loses are worth more than the time that a longer one would take.
#pragma once

#include "ambient/draft/token-index.h"
#include "ambient/graph/round.h"
#include "ggml-cpp.h"

namespace ambient {

class LLAMA_API draft_vocabulary {
  public:
    // Whether a list of so many leaves out enough of this model's tokens to be worth having.
    static bool narrows(const llama_model &model, int64_t tokens);

    // It stays empty where the drafter is to score every token.
    draft_vocabulary(const llama_context *target, const llama_context *drafter);

    nominations tensors() const { return {scores, size() > 0 ? lists[level] : nullptr}; }

    // Zero for every token.
    int64_t size() const { return level < lists.size() ? ggml_nelements(lists[level]) : 0; }

    // After the launch of a chain. Brings the list that it uses to the host.
    void fetch(ggml_backend_t stream);

    // Takes that chain's tokens for a sequence, and those that the model then chose.
    void judge(const token_list &chained, const token_list &chosen);

    // After all of a round's sequences.
    void grow_if_due();

    // The model's tokens that a draft was held against, and those of them that the list lacked.
    uint64_t tested = 0, outside = 0;

  private:
    ggml_context_ptr context;
    ggml_backend_buffer_ptr buffer, host_copy;
    ggml_tensor *scores = nullptr;
    std::vector<ggml_tensor *> lists; // each twice as long as the one before
    size_t level = 0;
    double share_of_row = 0; // of the model's bytes, and so of a pass's time

    struct {
        double tested = 0, hits = 0, misses = 0;
        double stepped_tokens = 0; // each round's steps times its tokens
    } lately;

    bool lists_token(token_id token) const;
};

} // namespace ambient
