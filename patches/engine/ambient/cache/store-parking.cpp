// How the store holds the memory of a request that has given up its slot.
#include "ambient/cache/store.h"

#include <utility>

namespace ambient {

const checkpoint *checkpoint_store::park(llama_seq_id slot, recurrent_state state, const prefix &next) {
    held = read_slots();
    const auto text = std::make_shared<const prefix>(held[slot]);
    if (text->size() == 0 || !state.values->is_taken()) {
        return nullptr;
    }
    checkpoint &kept =
        parked.emplace_back(checkpoint{text, text->size(), place_kind::fleeting, text->size(), std::move(state), {}});
    borrow_pages(kept);
    // What an earlier parking left has now lent its pages.
    checkpoints.remove_if([&](const checkpoint &each) {
        return each.kind == place_kind::fleeting && each.is_paged() && each.starts(*text);
    });
    mark_untidy();
    if (!save_own_pages(slot, kept, best_for(next))) {
        discard(&kept);
        return nullptr;
    }
    // The slot's checkpoints would otherwise copy the same cells again when it is vacated.
    for (checkpoint &each : checkpoints) {
        if (each.kind != place_kind::fleeting && each.starts(*text)) {
            lend_pages(kept, each);
        }
    }
    return &kept;
}

// Of the pages that the owner has borrowed, it keeps those that mirror the slot's cells.
bool checkpoint_store::save_own_pages(llama_seq_id slot, checkpoint &owner, const checkpoint *pinned) {
    auto sound = std::exchange(owner.pages, {});
    sound.resize(owner.all_pages());
    size_t missing = 0;
    for (size_t page = 0; page < sound.size(); page++) {
        if (sound[page] && memory.mirrors(slot, page, sound[page])) {
            owner.pages.push_back(sound[page]); // out of place for now, so that it is counted
        } else {
            sound[page] = nullptr;
            missing += blob::rounded(owner.tokens_in_page(page) * memory.token_bytes());
        }
    }
    if (!force_room(missing, pinned)) {
        return false;
    }
    owner.pages.clear();
    transfer copies(*memory.host);
    while (!owner.is_paged()) {
        const auto next = sound.begin() + owner.pages.size();
        const size_t gap = std::find_if(next, sound.end(), [](const auto &page) { return page != nullptr; }) - next;
        if (gap == 0) {
            owner.pages.push_back(*next);
        } else if (!memory.save_pages(copies, slot, owner, gap)) {
            return false;
        }
    }
    return true;
}

// It stays behind as the first checkpoint to be evicted, so that the next parking need only copy what is new.
void checkpoint_store::resume(llama_seq_id slot, const checkpoint *kept, int64_t more_tokens) {
    checkpoint source = *kept;
    discard(kept);
    held[slot] = {};
    const bool is_loaded = load(slot, source);
    GGML_ASSERT(is_loaded);
    held[slot] = *source.prompt;
    insert(std::move(source));
    lock_ahead(more_tokens);
}

void checkpoint_store::discard(const checkpoint *kept) {
    parked.remove_if([&](const checkpoint &each) { return &each == kept; });
    mark_untidy();
}

} // namespace ambient
