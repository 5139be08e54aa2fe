#include "ambient-hand-over.h"

#include "ambient-pool.h"
#include "ambient/ops.h"
#include "llama-batch.h"
#include "llama-ext.h"

namespace ambient {
namespace {

struct chain_result {
    ggml_backend_t backend;
    const ggml_tensor *ids;
};

thread_local chain_result latest_chain = {};

// Which draft a row stands for, or -1.
int32_t draft_at(llama_token token, llama_seq_id sequence, llama_pos position) {
    const draft_promise &promised = promised_drafts();
    const int32_t index = position - promised.first;
    return token == promised.placeholder && sequence == promised.sequence && index >= 0 && index < promised.count
               ? index
               : -1;
}

void replace_placeholders(llama_token *tokens, llama_seq_id *const *sequences, const llama_pos *positions,
                          int64_t count) {
    for (int64_t row = 0; row < count && tokens && promised_drafts().count > 0; row++) {
        if (const int32_t index = draft_at(tokens[row], sequences[row][0], positions[row]); index >= 0) {
            tokens[row] = llama_token(llama_get_embeddings_nextn_ith(promised_drafts().drafter, -1)[index]);
        }
    }
}

class device_input : public llm_graph_input_i {
  public:
    device_input(ggml_backend_t backend, ggml_tensor *drafts) : backend(backend), drafts(drafts) {}

    void set_input(const llama_ubatch *) override {
        if (const int32_t count = promised_drafts().count) {
            GGML_ASSERT(count <= ggml_nelements(drafts));
            const ggml_tensor from = floats_at(latest_chain.ids->buffer, latest_chain.ids->data, count);
            ggml_tensor to = floats_at(drafts->buffer, drafts->data, count);
            // The copy runs on the drafter's stream, and ours waits for it.
            ggml_backend_synchronize(backend);
            ggml_backend_tensor_copy_async(latest_chain.backend, backend, &from, &to);
            statistics().hand_overs++;
        }
    }

    bool can_reuse(const llm_graph_params &) override { return true; }

  private:
    ggml_backend_t const backend;
    ggml_tensor *const drafts;
};

class host_input : public llm_graph_input_i {
  public:
    void set_input(const llama_ubatch *ubatch) override {
        replace_placeholders(ubatch->token, ubatch->seq_id, ubatch->pos, ubatch->n_tokens);
    }

    bool can_reuse(const llm_graph_params &) override { return true; }
};

} // namespace

draft_promise &promised_drafts() {
    static thread_local draft_promise promised;
    return promised;
}

void fill_in_drafts(const llama_batch &batch) {
    replace_placeholders(batch.token, batch.seq_id, batch.pos, batch.n_tokens);
    promised_drafts().count = 0;
}

void announce_drafts(ggml_backend_t backend, const ggml_tensor *ids) { latest_chain = {backend, ids}; }

int32_t token_or_draft(const llama_ubatch &ubatch, int64_t row) {
    const int32_t index = draft_at(ubatch.token[row], ubatch.seq_id[row][0], ubatch.pos[row]);
    return index < 0 ? ubatch.token[row] : fetch_op::code_of_draft(index);
}

std::unique_ptr<llm_graph_input_i> drafts_on_device(ggml_backend_t backend, ggml_tensor *drafts) {
    return std::make_unique<device_input>(backend, drafts);
}

std::unique_ptr<llm_graph_input_i> drafts_through_host() { return std::make_unique<host_input>(); }

} // namespace ambient
