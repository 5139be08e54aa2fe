// The one store of checkpoints, which all slots share. A checkpoint belongs to its tokens, not to a slot.
//
// Its state lies in the device pool or on the host. Its KV cache is that of any slot with the same tokens, and is
// copied to pages on the host before the last such slot is given to another conversation. A slot so locks the
// checkpoints whose tokens it holds: they are evicted last.
#pragma once

#include "ambient/cache/disk.h"
#include "ambient/cache/sequences.h"

#include <list>

namespace ambient {

struct cache_budgets {
    size_t of_slot;    // checkpoints whose tokens one slot holds
    size_t host_bytes; // of all pages and states on the host
    bool keeps_pages;  // whether conversations outlive their slots
};

class LLAMA_API checkpoint_store {
  public:
    // Tells what each slot's memory holds now. Upstream changes that unasked, so the store asks whenever it matters.
    using slot_reader = std::function<std::vector<prefix>()>;

    // `disk` may be null. What it holds is loaded now.
    checkpoint_store(const sequence_memory &memory, slot_reader read_slots, cache_budgets budgets,
                     std::unique_ptr<disk_mirror> disk);

    const cache_budgets budgets;

    // The tokens of a prompt that `restore` would spare.
    int64_t match(llama_seq_id slot, const prefix &prompt) const;

    bool contains(const prefix &text, int64_t tokens) const;

    // Detached copies of those that the slot locks.
    std::vector<checkpoint> locked_by(llama_seq_id slot) const;

    struct restored {
        int64_t tokens = 0;                             // that the slot now holds
        int64_t shared = 0;                             // with any earlier prompt
        std::optional<std::vector<uint8_t>> of_drafter; // if a checkpoint was loaded
        int64_t unshared = 0;                           // the rest of that earlier prompt
    };

    // Saves what the slot would lose, and brings its memory to the longest start of `prompt` that is known.
    restored restore(llama_seq_id slot, const std::shared_ptr<const prefix> &prompt, bool may_reuse);

    // This alone may be called in the middle of a step, when the slots cannot be read.
    void insert(checkpoint added);

    // Saves what only this slot holds, and empties its memory.
    void evict(llama_seq_id slot);

    // Drops its first checkpoint and all that go on from there, unless another slot locks them.
    void erase(llama_seq_id slot);

    // Keeps the slot's memory bit for bit, until it is resumed or discarded. Any checkpoint gives way to it, but for
    // the one that `next` would start from. Null if the host has no room.
    const checkpoint *park(llama_seq_id slot, recurrent_state state, const prefix &next);

    // The slot must have been evicted, and its cache must have room. It is going to read so many more tokens.
    void resume(llama_seq_id slot, const checkpoint *kept, int64_t more_tokens);
    void discard(const checkpoint *kept);

    // Starts one copy that would otherwise be in a later request's way, if its memory is ready in time. It may run
    // beside a decode that only appends. The last chore checks the whole store.
    bool has_chores() const { return is_untidy; }
    void do_chore(transfer &copies, std::chrono::milliseconds patience);
    void mark_untidy();

  private:
    using position = std::list<checkpoint>::const_iterator;

    const sequence_memory &memory;
    const slot_reader read_slots;
    const std::unique_ptr<disk_mirror> disk;
    std::list<checkpoint> checkpoints; // the shortest first
    std::list<checkpoint> parked;      // they count against the host's budget, and are never evicted
    mutable std::vector<prefix> held;  // by each slot, as last read
    uint64_t clock = 0;
    bool is_untidy = true;

    // A slot that holds its tokens, or -1.
    llama_seq_id holder(const checkpoint &sought, llama_seq_id besides = -1) const;
    bool is_usable(const checkpoint &each) const;

    const checkpoint *best_for(const prefix &prompt) const;
    void visit(const std::shared_ptr<const prefix> &prompt);
    bool load(llama_seq_id slot, const checkpoint &source);
    void vacate(llama_seq_id slot, int64_t kept_tokens, const checkpoint *pinned);
    static void lend_pages(const checkpoint &lender, checkpoint &borrower);
    void borrow_pages(checkpoint &borrower) const;
    bool save_own_pages(llama_seq_id slot, checkpoint &owner, const checkpoint *pinned);

    // These are in store-budgets.cpp. None of them drops the pinned checkpoint.
    double worth(position judged) const;
    template <typename Filter> bool drop_cheapest(Filter may_go, const checkpoint *pinned);
    template <typename Filter> size_t host_bytes(Filter is_counted) const;
    size_t spare_bytes() const;
    size_t missing_bytes(const checkpoint &each) const;
    bool make_room(size_t bytes, const checkpoint *pinned);
    void fit_host(const checkpoint *pinned, size_t more_bytes = 0);
    bool force_room(size_t bytes, const checkpoint *pinned);
    void enforce_budgets(const checkpoint *pinned);
    void lock_ahead(int64_t more_tokens) const;
    bool start_copy(transfer &copies, std::chrono::milliseconds patience);
    void publish();
    void check_invariants() const;
};

} // namespace ambient
