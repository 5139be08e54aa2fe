#include "ambient/cache/store.h"

#include "ambient/core/options.h"

namespace ambient {
namespace {

// For which memory is kept locked and free.
constexpr size_t spare_states = 2;

} // namespace

checkpoint_store::checkpoint_store(const sequence_memory &memory, size_t slots, cache_budgets budgets,
                                   std::unique_ptr<disk_mirror> mirror)
    : held(slots), memory(memory), budgets(budgets), disk(keeps_pages() ? std::move(mirror) : nullptr) {
    for (checkpoint &found : disk ? disk->load(memory, budgets.host_bytes) : std::vector<checkpoint>()) {
        add(std::move(found));
    }
    // Now, so that the first requests do not share the driver with it. The third state is for what they use up.
    if (memory.pool && keeps_pages()) {
        memory.host->allocate((spare_states + 1) * memory.pool->bytes());
    }
}

llama_seq_id checkpoint_store::holder(const checkpoint &sought, llama_seq_id besides) const {
    for (llama_seq_id slot = 0; size_t(slot) < held.size(); slot++) {
        if (slot != besides && sought.starts(held[slot])) {
            return slot;
        }
    }
    return -1;
}

// One token at least must be left to decode.
const checkpoint *checkpoint_store::best_for(const prefix &prompt) const {
    const auto found = std::find_if(checkpoints.rbegin(), checkpoints.rend(), [&](const checkpoint &each) {
        return each.tokens < prompt.size() && each.starts(prompt) && is_taken(*each.state.values) &&
               (each.is_paged() || holder(each) >= 0);
    });
    return found == checkpoints.rend() ? nullptr : &*found;
}

int64_t checkpoint_store::reusable(llama_seq_id slot, const prefix &prompt) const {
    const checkpoint *best = best_for(prompt);
    const int64_t own = held[slot].size();
    return std::max(best ? best->tokens : 0, own < prompt.size() && prompt.shares(held[slot], own) ? own : 0);
}

bool checkpoint_store::has(const prefix &text, int64_t tokens) const {
    return std::any_of(checkpoints.begin(), checkpoints.end(),
                       [&](const checkpoint &each) { return each.tokens == tokens && each.starts(text); });
}

checkpoint_store::resumed checkpoint_store::resume(llama_seq_id slot, const prefix &prompt, bool may_reuse) {
    memory.host->wait();
    clock++, is_untidy = true;
    resumed result;
    const int64_t common = may_reuse ? held[slot].common_with(prompt) : 0;
    const checkpoint *best = nullptr;
    if (may_reuse) {
        result.shared = common;
        for (checkpoint &each : checkpoints) {
            if (prompt.shares(*each.prompt, result.shared + 1)) {
                result.shared = prompt.common_with(*each.prompt);
            }
        }
        // Where a conversation has gone on, nobody will ask for its old end.
        checkpoints.remove_if([&](const checkpoint &each) {
            return each.kind != place_kind::instructions && each.is_continued_by(prompt) && !each.starts(prompt);
        });
        best = best_for(prompt);
        for (checkpoint &each : checkpoints) {
            if (&each == best || (each.kind <= place_kind::lasting && each.starts(prompt))) {
                each.last_use = clock;
            }
        }
    }
    if (common == held[slot].size() && common < prompt.size() && common >= (best ? best->tokens : 1)) {
        result.tokens = common;
    } else {
        vacate(slot, best ? std::min(common, best->tokens) : 0, best);
        if (best && load(slot, *best, common)) {
            result.tokens = best->tokens, result.state = &best->state;
        } else {
            memory.host->wait();
            memory.clear(slot);
        }
    }
    held[slot] = prompt.first(result.tokens);
    enforce_budgets(result.state ? best : nullptr);
    return result;
}

bool checkpoint_store::load(llama_seq_id slot, const checkpoint &source, int64_t common) {
    if (common < source.tokens && source.is_paged()) {
        memory.keep_cells(slot, common);
        if (!memory.load_pages(slot, source, common)) {
            return false;
        }
        statistics().loaded_tokens += source.tokens - common;
    } else {
        if (common < source.tokens) {
            memory.copy_cells(holder(source), slot);
        }
        memory.keep_cells(slot, source.tokens);
    }
    return memory.load_state(slot, source.state);
}

void checkpoint_store::vacate(llama_seq_id slot, int64_t kept_tokens, const checkpoint *spared) {
    for (checkpoint &each : checkpoints) {
        if (keeps_pages() && each.tokens > kept_tokens && each.kind != place_kind::fleeting && !each.is_paged() &&
            each.starts(held[slot]) && holder(each, slot) < 0) {
            borrow_pages(each);
            if (make_room(missing_bytes(each), spared)) {
                while (!each.is_paged() && save_page(each, slot)) {
                }
            }
        }
    }
    memory.host->wait();
    is_untidy = true;
}

void checkpoint_store::add(checkpoint added) {
    memory.host->wait();
    if (has(*added.prompt, added.tokens)) {
        return;
    }
    checkpoints.remove_if([&](const checkpoint &each) {
        return added.kind != place_kind::fleeting && added.kind > place_kind::lasting &&
               each.kind >= place_kind::passing && each.tokens < added.tokens &&
               each.telling_tokens < added.telling_tokens && each.is_continued_by(*added.prompt);
    });
    const auto after = std::find_if(checkpoints.begin(), checkpoints.end(),
                                    [&](const checkpoint &each) { return each.tokens > added.tokens; });
    checkpoints.insert(after, std::move(added))->last_use = clock;
    statistics().is_copying = is_untidy = true;
}

std::vector<checkpoint> checkpoint_store::of_slot(llama_seq_id slot) {
    std::vector<checkpoint> found;
    for (const checkpoint &each : checkpoints) {
        snapshot &values = *each.state.values;
        if (each.starts(held[slot]) && values.on_device) {
            memory.pool->mirror(values);
        }
        if (each.starts(held[slot]) && values.on_host) {
            found.push_back(each);
        }
    }
    memory.host->wait();
    return found;
}

void checkpoint_store::forget(llama_seq_id slot) {
    memory.host->wait();
    checkpoints.remove_if([&](const checkpoint &each) { return each.starts(held[slot]) && holder(each, slot) < 0; });
    statistics().is_copying = is_untidy = true;
}

// A page that ends early is not shared with a longer checkpoint, so one of instructions holds no speech.
void checkpoint_store::borrow_pages(checkpoint &borrower) const {
    for (auto lender = checkpoints.rbegin(); lender != checkpoints.rend(); ++lender) {
        const size_t own = borrower.pages.size();
        if (borrower.is_paged() || lender->pages.size() <= own ||
            !borrower.prompt->shares(*lender->prompt, borrower.end_of_page(own))) {
            continue;
        }
        const int64_t common = borrower.prompt->common_with(*lender->prompt);
        for (size_t page = own;
             page < std::min(lender->pages.size(), borrower.all_pages()) &&
             lender->end_of_page(page) == borrower.end_of_page(page) && borrower.end_of_page(page) <= common;
             page++) {
            borrower.pages.push_back(lender->pages[page]);
        }
    }
}

size_t checkpoint_store::missing_bytes(const checkpoint &each) const {
    size_t bytes = 0;
    for (size_t page = each.pages.size(); page < each.all_pages(); page++) {
        bytes += blob::rounded(each.tokens_in_page(page) * memory.token_bytes());
    }
    return bytes;
}

bool checkpoint_store::save_page(checkpoint &owner, llama_seq_id slot) {
    const size_t page = owner.pages.size();
    auto saved = memory.save_page(slot, int64_t(page) * kv_page::most_tokens, owner.end_of_page(page));
    return saved && (owner.pages.push_back(std::move(saved)), true);
}

void checkpoint_store::expect(int64_t tokens) const {
    size_t pages = tokens * memory.token_bytes();
    for (const checkpoint &each : checkpoints) {
        pages = std::max(pages, each.kind == place_kind::fleeting ? 0 : missing_bytes(each));
    }
    const bool saves_states = memory.pool && (keeps_pages() || memory.pool->next_to_mirror());
    memory.host->keep_ready(std::min(pages, spare_bytes()) + (saves_states ? spare_states * memory.pool->bytes() : 0));
}

// False if there is nothing left to copy.
bool checkpoint_store::start_copy(std::chrono::milliseconds patience) {
    snapshot *state = memory.pool ? memory.pool->next_to_mirror() : nullptr;
    for (checkpoint &each : checkpoints) {
        if (state || !keeps_pages() || each.kind == place_kind::fleeting) {
            continue;
        }
        borrow_pages(each);
        // Only the disk is worth another conversation's place, since this one may never leave its slot.
        if (!each.is_paged() &&
            (is_for_disk(each) ? make_room(missing_bytes(each), nullptr) : missing_bytes(each) <= spare_bytes())) {
            const size_t page_bytes = each.tokens_in_page(each.pages.size()) * memory.token_bytes();
            return !memory.host->is_ready(page_bytes, patience) || save_page(each, holder(each));
        }
        if (each.is_paged() && is_for_disk(each) && !each.state.values->on_host) {
            state = each.state.values.get();
        }
    }
    if (state && memory.host->is_ready(memory.pool->bytes(), patience)) {
        memory.pool->mirror(*state);
        return state->on_host != nullptr;
    }
    return state != nullptr;
}

void checkpoint_store::do_chore(std::chrono::milliseconds patience) {
    memory.host->wait();
    enforce_budgets(nullptr);
    expect(0);
    if (!(is_untidy = start_copy(patience))) {
        publish();
    }
    statistics().is_copying = is_untidy;
}

} // namespace ambient
