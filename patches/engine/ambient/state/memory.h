// The recurrent state of qwen35, owned by the engine. The base class keeps the KV cache and the positions.
#pragma once

#include "ambient/state/bundle.h"
#include "ambient/state/pool.h"
#include "ambient/tree/memory.h"
#include "ggml-cpp.h"

#include <deque>
#include <functional>

namespace ambient {

class recurrent_memory : public stateless_hybrid {
  public:
    recurrent_memory(const llama_model &model, const llama_memory_params &params, const llama_cparams &cparams,
                     ggml_backend_dev_t device, std::function<bool()> may_bundle);

    llama_memory_context_ptr init_batch(llama_batch_allocr &batch, uint32_t n_ubatch, bool embd_all) override;
    llama_memory_context_ptr init_full() override;
    llama_memory_context_ptr init_update(llama_context *context, bool optimize) override;

    void clear(bool data) override;
    bool seq_rm(llama_seq_id id, llama_pos p0, llama_pos p1) override;
    void seq_cp(llama_seq_id from, llama_seq_id to, llama_pos p0, llama_pos p1) override;
    void seq_keep(llama_seq_id id) override;

    std::map<ggml_backend_buffer_type_t, size_t> memory_breakdown() const override;
    void state_write(llama_io_write_i &io, llama_seq_id id, llama_state_seq_flags flags) const override;
    void state_read(llama_io_read_i &io, llama_seq_id id, llama_state_seq_flags flags) override;

    // Books a micro-batch, and returns what its kernels must be told.
    std::vector<sequence_control> advance(const llama_ubatch &ubatch, std::vector<token_run> runs);

    // See snapshots.h.
    std::shared_ptr<snapshot> request_snapshot(llama_seq_id id, llama_pos position);
    void settle_snapshots();
    void restore(llama_seq_id id, snapshot &taken);

    const recurrent_layout layout;
    snapshot_pool pool;

    // One for each recurrent layer, with a row for each sequence id.
    std::vector<ggml_tensor *> caches;

  private:
    struct sequence {
        int32_t half = 0;
        int32_t live = -1; // journal entries; -1 without a state

        // A token may belong to several sequences. Only the first is computed; the others copy it when next needed.
        llama_seq_id follows = -1;
    };

    const std::function<bool()> may_bundle;
    std::vector<sequence> sequences;
    std::vector<std::weak_ptr<snapshot>> requests;
    ggml_context_ptr tensors;
    ggml_backend_buffer_ptr buffer;
    llama_context *owner = nullptr; // known from the first decode on

    bool is_valid(llama_seq_id id) const { return id >= 0 && size_t(id) < sequences.size(); }
    float *row(size_t layer, llama_seq_id id) const {
        return static_cast<float *>(caches[layer]->data) + size_t(id) * layout.row_floats();
    }
    void aim_snapshots(const llama_ubatch &ubatch, std::vector<sequence_control> &controls);
    void await_kernels() const;
    void place(llama_seq_id id, llama_pos position);
    void copy(llama_seq_id from, llama_seq_id to);
    void copy_followers();
    void forget_removed();

    // Calls visit(cache, offset, bytes) for the parts of a sequence's rows that are in use.
    template <typename Visit> void for_each_span(llama_seq_id id, Visit visit) const;
};

// By this class the graph knows that the memory is ours.
class memory_context : public llama_memory_hybrid_context, public bundled {
  public:
    template <typename... Args>
    explicit memory_context(recurrent_memory &memory, Args &&...args)
        : llama_memory_hybrid_context(&memory, std::forward<Args>(args)...), memory(memory) {}

    bool apply() override;

    recurrent_memory &memory;
    std::vector<sequence_control> controls;      // of the current micro-batch
    bool is_whole_batch = false;                 // whether that is the only one, and keeps the batch's order
    std::deque<std::vector<token_run>> upcoming; // the later micro-batches' runs, if any is a bundle
};

} // namespace ambient
