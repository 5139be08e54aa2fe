// What the store does for its budgets: it evicts what is worth least, and copies ahead where there is room.
#include "ambient/cache/store.h"

#include "ambient/core/options.h"

namespace ambient {
namespace {

bool any(const checkpoint &) { return true; }

} // namespace

// The tokens that it saves over the one before it, for each byte, and for each request since it was of use. A long
// conversation so keeps fewer checkpoints the further back they lie.
double checkpoint_store::worth(position judged) const {
    constexpr double state_in_tokens = 2048;
    const auto before = std::find_if(std::make_reverse_iterator(judged), checkpoints.rend(),
                                     [&](const checkpoint &each) { return each.starts(*judged->prompt); });
    const double saved = double(judged->tokens - (before == checkpoints.rend() ? 0 : before->tokens));
    return judged->kind == place_kind::fleeting ? 0
                                                : saved / (saved + state_in_tokens) / (1 + clock - judged->last_use);
}

template <typename Filter> bool checkpoint_store::drop_cheapest(Filter may_go, const checkpoint *pinned) {
    std::multimap<double, position> ranked;
    for (auto each = checkpoints.cbegin(); each != checkpoints.cend(); ++each) {
        if (&*each != pinned && may_go(*each)) {
            ranked.emplace(worth(each), each);
        }
    }
    if (ranked.empty()) {
        return false;
    }
    // One that was loaded and never used did not fit after all. Otherwise the warm-up alone would delete it.
    const position cheapest = ranked.begin()->second;
    if (disk && cheapest->last_use == 0 && disk->keeps(*cheapest)) {
        disk->unload(*cheapest);
    }
    checkpoints.erase(cheapest);
    return true;
}

template <typename Filter> size_t checkpoint_store::host_bytes(Filter is_counted) const {
    std::vector<const blob *> blobs;
    const auto count = [&](const checkpoint &each) {
        for (const auto &page : each.pages) {
            blobs.push_back(page->rows.get());
        }
        blobs.push_back(each.state.values->on_host.get());
    };
    for (const checkpoint &each : checkpoints) {
        if (is_counted(each)) {
            count(each);
        }
    }
    std::for_each(parked.begin(), parked.end(), count);
    std::sort(blobs.begin(), blobs.end());
    size_t bytes = 0;
    std::for_each(blobs.begin(), std::unique(blobs.begin(), blobs.end()),
                  [&](const blob *each) { bytes += each ? blob::rounded(each->size) : 0; });
    return bytes;
}

size_t checkpoint_store::spare_bytes() const {
    return budgets.host_bytes - std::min(budgets.host_bytes, host_bytes(any));
}

size_t checkpoint_store::missing_bytes(const checkpoint &each) const {
    size_t bytes = 0;
    for (size_t page = each.pages.size(); page < each.all_pages(); page++) {
        bytes += blob::rounded(each.tokens_in_page(page) * memory.token_bytes());
    }
    return bytes;
}

// Drops nothing that is locked, and nothing at all unless that will do.
bool checkpoint_store::make_room(size_t bytes, const checkpoint *pinned) {
    const auto stays = [&](const checkpoint &each) { return &each == pinned || holder(each) >= 0; };
    if (bytes > budgets.host_bytes || host_bytes(stays) > budgets.host_bytes - bytes) {
        return false;
    }
    while (spare_bytes() < bytes && drop_cheapest(std::not_fn(stays), pinned)) {
    }
    return true;
}

void checkpoint_store::fit_host(const checkpoint *pinned, size_t more_bytes) {
    const auto is_unlocked = [&](const checkpoint &each) { return holder(each) < 0; };
    const auto is_on_host = [&](const checkpoint &each) { return each.state.values->on_host || !each.pages.empty(); };
    while (host_bytes(any) + more_bytes > budgets.host_bytes &&
           (drop_cheapest(is_unlocked, pinned) || drop_cheapest(is_on_host, pinned))) {
    }
}

// Drops what is locked too, but again nothing unless that will do.
bool checkpoint_store::force_room(size_t bytes, const checkpoint *pinned) {
    const bool will_do =
        host_bytes([&](const checkpoint &each) { return &each == pinned; }) + bytes <= budgets.host_bytes;
    if (will_do) {
        fit_host(pinned, bytes);
    }
    return will_do;
}

void checkpoint_store::enforce_budgets(const checkpoint *pinned) {
    checkpoints.remove_if([&](const checkpoint &each) { return !is_usable(each); });
    for (const prefix &slot : held) {
        const auto is_in_slot = [&](const checkpoint &each) { return each.starts(slot); };
        while (size_t(std::count_if(checkpoints.begin(), checkpoints.end(), is_in_slot)) > budgets.of_slot &&
               drop_cheapest(is_in_slot, pinned)) {
        }
    }
    fit_host(pinned);
    statistics().host_bytes = host_bytes(any);
    statistics().checkpoints = checkpoints.size();
}

// Has memory locked for the pages that are due, for those that parking any one slot would save, and for the next
// states.
void checkpoint_store::lock_ahead(int64_t more_tokens) const {
    constexpr size_t spare_states = 2;
    size_t pages = 0;
    for (llama_seq_id slot = 0; size_t(slot) < held.size(); slot++) {
        pages = std::max(pages, (memory.unmirrored(slot, held[slot].size()) + more_tokens) * memory.token_bytes());
    }
    for (const checkpoint &each : checkpoints) {
        pages = std::max(pages, each.kind == place_kind::fleeting ? 0 : missing_bytes(each));
    }
    const size_t wanted = (budgets.keeps_pages ? pages : 0) + spare_states * memory.state_bytes();
    memory.host->keep_ready(std::min(wanted, spare_bytes()));
}

// False if there is nothing left to copy.
bool checkpoint_store::start_copy(transfer &copies, std::chrono::milliseconds patience) {
    const auto mirror = [&](snapshot &state) {
        if (!memory.host->is_ready(memory.state_bytes(), patience)) {
            return true;
        }
        state.on_host = memory.pool->host_copy(copies, state);
        return state.on_host != nullptr;
    };
    snapshot *leaving = memory.pool ? memory.pool->next_to_mirror() : nullptr;
    if (leaving && make_room(memory.state_bytes(), nullptr)) {
        return mirror(*leaving);
    }
    for (checkpoint &each : checkpoints) {
        if (!budgets.keeps_pages || each.kind == place_kind::fleeting) {
            continue;
        }
        borrow_pages(each);
        // Only the disk is worth another conversation's place, since this one may never leave its slot.
        const bool is_for_disk = disk && disk->keeps(each);
        if (!each.is_paged() &&
            (is_for_disk ? make_room(missing_bytes(each), &each) : missing_bytes(each) <= spare_bytes())) {
            const size_t page_bytes = each.tokens_in_page(each.pages.size()) * memory.token_bytes();
            return !memory.host->is_ready(page_bytes, patience) || memory.save_pages(copies, holder(each), each, 1);
        }
        if (each.is_paged() && is_for_disk && !each.state.values->on_host && make_room(memory.state_bytes(), &each)) {
            return mirror(*each.state.values);
        }
    }
    return false;
}

void checkpoint_store::do_chore(transfer &copies, std::chrono::milliseconds patience) {
    held = read_slots();
    enforce_budgets(nullptr);
    lock_ahead(0);
    is_untidy = start_copy(copies, patience);
    if (!is_untidy) {
        check_invariants();
        publish();
    }
    statistics().is_copying = is_untidy;
}

void checkpoint_store::publish() {
    if (!disk) {
        return;
    }
    std::multimap<double, checkpoint, std::greater<>> ranked;
    for (auto each = checkpoints.cbegin(); each != checkpoints.cend(); ++each) {
        if (disk->keeps(*each) && each->is_paged() && each->state.values->on_host) {
            ranked.emplace(worth(each), each->detached(each->state.values->on_host));
        }
    }
    disk->follow(std::move(ranked));
}

void checkpoint_store::check_invariants() const {
    GGML_ASSERT(host_bytes(any) <= budgets.host_bytes);
    for (auto each = checkpoints.begin(); each != checkpoints.end(); ++each) {
        GGML_ASSERT(is_usable(*each));
        GGML_ASSERT(each->pages.size() <= each->all_pages());
        for (size_t page = 0; page < each->pages.size(); page++) {
            GGML_ASSERT(each->pages[page]->rows->size == each->tokens_in_page(page) * memory.token_bytes());
        }
        // They are in order, and none is there twice.
        for (auto later = std::next(each); later != checkpoints.end(); ++later) {
            GGML_ASSERT(later->tokens > each->tokens ||
                        (later->tokens == each->tokens && !each->starts(*later->prompt)));
        }
    }
}

} // namespace ambient
