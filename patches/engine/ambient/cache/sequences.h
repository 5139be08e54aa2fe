// The slots' sequences in the memories of the model and the drafter, and the copies to and from them.
#pragma once

#include "ambient/cache/checkpoint.h"
#include "ambient/core/findings.h"

class llama_kv_cache;

namespace ambient {

// Its caller sees to it that no decode is running.
class LLAMA_API sequence_memory {
  public:
    // Why the engine cannot keep checkpoints for these contexts. `drafter` may be null.
    static ambient::obstacle obstacle(const llama_context *model, const llama_context *drafter);

    sequence_memory(llama_context *model, llama_context *drafter);

    llama_context *const model, *const drafter;
    snapshot_pool *const pool; // null where the recurrent memory is upstream's
    const std::shared_ptr<host_tier> host;

    // Of a page, for each token. It is zero without flash attention, whose values do not lie in rows.
    size_t token_bytes() const { return bytes_of_token; }

    // Of a state in the pool, in whole blocks of the host.
    size_t state_bytes() const { return pool ? blob::rounded(pool->bytes()) : 0; }

    bool fits(const kv_page &page, int64_t tokens) const;

    // Adds up to `most` of the pages that the checkpoint lacks. False if the host has no memory.
    bool save_pages(transfer &copies, llama_seq_id sequence, checkpoint &owner, size_t most) const;

    // Adds the tokens from `first` on, after those that the sequence has. False if the cache has no room.
    bool load_pages(transfer &copies, llama_seq_id sequence, const checkpoint &source, int64_t first) const;

    // Whether this very page was saved from the sequence's cells, or loaded into them. Another page of the same tokens
    // may come from a prompt that was cut elsewhere, and differ in its rounding.
    bool mirrors(llama_seq_id sequence, size_t number, const std::shared_ptr<const kv_page> &page) const;

    // How many of the sequence's first `tokens` lie in no such page.
    int64_t unmirrored(llama_seq_id sequence, int64_t tokens) const;

    void keep_cells(llama_seq_id sequence, int64_t tokens) const;
    void copy_cells(llama_seq_id from, llama_seq_id to) const;
    void clear(llama_seq_id sequence) const;

    // In a unified cache, which the other sequences can fill.
    bool has_room_for(llama_seq_id sequence, int64_t more_tokens) const;

    // The state as it is now, without the drafter's. It has no values if the host has no memory.
    recurrent_state save_state(llama_seq_id sequence) const;

    // False if it is not one for this memory.
    bool load_state(llama_seq_id sequence, const recurrent_state &state) const;

  private:
    struct cache_view {
        llama_kv_cache *cache;
        std::vector<ggml_tensor *> tensors; // keys and values
        llama_pos window;                   // the positions that its layers look back on
    };

    std::vector<cache_view> caches; // the model's, then the drafter's
    size_t bytes_of_token = 0;
    mutable std::vector<std::vector<std::weak_ptr<const kv_page>>> mirrored; // by sequence and number

    void note_mirror(llama_seq_id sequence, const checkpoint &owner, size_t number) const;
    void await_decodes() const;

    // Calls copy(tensor, offset there, offset in the page, bytes) for runs of cells. `indices` has a page's cells.
    template <typename Copy>
    void for_each_run(llama_seq_id sequence, const std::vector<int32_t> &indices, Copy copy) const;
};

} // namespace ambient
