// Upstream looks at every cell of the KV cache to remove a few rejected drafts, three times for each slot in each
// round.
#pragma once

#include "ambient/core/switches.h"
#include "llama-kv-cells.h"

namespace ambient {

// Removes a sequence's positions from `first` on, as far as they lie at the cache's end. True if none is left.
inline bool remove_tail(llama_kv_cells &cells, uint32_t &head, llama_seq_id sequence, llama_pos first, llama_pos end) {
    if (!enabled(feature::bundles) || end <= cells.seq_pos_max(sequence)) {
        return false;
    }
    while (cells.seq_pos_max(sequence) >= first) {
        const uint32_t last = cells.used_max_p1() - 1;
        if (cells.pos_get(last) < first || !cells.seq_has(last, sequence) || cells.seq_count(last) > 1) {
            return false;
        }
        cells.rm(last);
        head = std::min(head, last);
    }
    return true;
}

} // namespace ambient
