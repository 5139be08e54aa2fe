// What the store keeps: the recurrent state after a prefix, and the KV cache up to there.
#pragma once

#include "ambient/cache/places.h"
#include "ambient/cache/prefix.h"
#include "ambient/state/pool.h"

namespace ambient {

// A token's cell in a KV cache. The rows of an image share a position, and the drafter may have no cells for them.
struct cell {
    llama_pos position = -1; // negative if there is none
    llama_pos x = 0, y = 0;
};

// The keys and values of some adjacent tokens, on the host. Checkpoints with the same tokens so far share it.
struct kv_page {
    static constexpr int64_t most_tokens = 256;

    std::vector<cell> cells;          // each token's in the model's cache, then in each of the drafter's
    std::shared_ptr<const blob> rows; // a row for each token, for one tensor after another
};

struct recurrent_state {
    std::shared_ptr<snapshot> values;

    // Empty if a kernel wrote the values. Otherwise the memory saved itself, and this is all but its tensors.
    std::string framing;

    std::vector<uint8_t> of_drafter;
};

struct checkpoint {
    std::shared_ptr<const prefix> prompt; // it lies `tokens` into this
    int64_t tokens = 0;
    place_kind kind = place_kind::passing;
    int64_t telling_tokens = 0; // of the prompt's outline
    recurrent_state state;

    // The first pages. Until it has all, it is of use only while a slot holds its tokens.
    std::vector<std::shared_ptr<const kv_page>> pages;

    uint64_t last_use = 0;  // in requests
    bool is_shared = false; // whether two requests have gone on from it in different ways

    size_t all_pages() const { return size_t((tokens + kv_page::most_tokens - 1) / kv_page::most_tokens); }
    bool is_paged() const { return pages.size() == all_pages(); }
    int64_t end_of_page(size_t page) const { return std::min<int64_t>((page + 1) * kv_page::most_tokens, tokens); }
    int64_t tokens_in_page(size_t page) const { return end_of_page(page) - int64_t(page) * kv_page::most_tokens; }
    bool starts(const prefix &text) const { return text.shares(*prompt, tokens); }
    bool is_continued_by(const prefix &next) const { return next.shares(*prompt, telling_tokens); }

    // A copy that another thread may read: its state is these bytes, which the pool does not move.
    checkpoint detached(std::shared_ptr<const blob> values) const {
        checkpoint copy = *this;
        copy.state.values = std::make_shared<snapshot>(snapshot{0, state.values->position, 0, nullptr, values});
        return copy;
    }
};

} // namespace ambient
