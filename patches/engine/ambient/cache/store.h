// The one store of checkpoints, which all slots share. A checkpoint belongs to its tokens, not to a slot.
//
// Its state lies in the device pool or on the host. Its KV cache is that of any slot with the same tokens, and is
// copied to pages on the host before the last such slot is given to another conversation.
#pragma once

#include "ambient/cache/disk.h"
#include "ambient/cache/sequences.h"

#include <list>

namespace ambient {

struct cache_budgets {
    size_t of_slot;    // checkpoints whose tokens one slot holds
    size_t host_bytes; // of the pages, and of the states whose tokens no slot holds
};

class LLAMA_API checkpoint_store {
  public:
    // `disk` may be null. What it holds is loaded now.
    checkpoint_store(const sequence_memory &memory, size_t slots, cache_budgets budgets,
                     std::unique_ptr<disk_mirror> disk);

    // What each slot's memory holds. The caller brings it up to date before it calls anything but `add`.
    std::vector<prefix> held;

    // The tokens of a prompt that `resume` would spare.
    int64_t reusable(llama_seq_id slot, const prefix &prompt) const;

    struct resumed {
        int64_t tokens = 0;                     // that the slot now holds
        int64_t shared = 0;                     // with any earlier prompt
        const recurrent_state *state = nullptr; // if one was restored; valid until the next call
    };

    // Saves what the slot would lose, and brings its memory to the longest start of `prompt` that is known.
    resumed resume(llama_seq_id slot, const prefix &prompt, bool may_reuse);

    // Saves what would be lost if the slot kept only so many tokens. Returns when the copies have ended.
    void vacate(llama_seq_id slot, int64_t kept_tokens, const checkpoint *spared = nullptr);

    bool has(const prefix &text, int64_t tokens) const;
    void add(checkpoint added);

    // Those whose tokens the slot holds, with their states on the host.
    std::vector<checkpoint> of_slot(llama_seq_id slot);

    // Drops those that no other slot holds.
    void forget(llama_seq_id slot);

    // Whether conversations can outlive their slots.
    bool keeps_pages() const { return budgets.host_bytes > 0 && memory.token_bytes() > 0; }

    // Starts one copy that would otherwise be in a later request's way, if its memory is ready in time. It may run
    // beside a decode that only appends.
    bool has_chores() const { return is_untidy; }
    void do_chore(std::chrono::milliseconds patience);

    // Has memory locked for the pages of so many more tokens.
    void expect(int64_t tokens) const;

  private:
    const sequence_memory &memory;
    const cache_budgets budgets;
    const std::unique_ptr<disk_mirror> disk;
    std::list<checkpoint> checkpoints; // the shortest first
    uint64_t clock = 0;
    bool is_untidy = true;

    // A slot that holds its tokens, or -1.
    llama_seq_id holder(const checkpoint &sought, llama_seq_id besides = -1) const;

    const checkpoint *best_for(const prefix &prompt) const;
    bool load(llama_seq_id slot, const checkpoint &source, int64_t common);
    bool is_for_disk(const checkpoint &each) const { return disk && disk->keeps(each); }

    void borrow_pages(checkpoint &borrower) const;
    size_t missing_bytes(const checkpoint &each) const;
    bool save_page(checkpoint &owner, llama_seq_id slot);
    bool start_copy(std::chrono::milliseconds patience);

    // These are in store-budgets.cpp.
    double worth(std::list<checkpoint>::const_iterator judged) const;
    template <typename Filter> bool drop_cheapest(Filter may_go);
    template <typename Filter> size_t host_bytes(Filter is_counted) const;
    size_t spare_bytes() const;
    bool make_room(size_t bytes, const checkpoint *spared);
    void enforce_budgets(const checkpoint *spared);
    void publish();
};

} // namespace ambient
