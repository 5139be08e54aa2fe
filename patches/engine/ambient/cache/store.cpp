#include "ambient/cache/store.h"

#include "ambient/core/options.h"

namespace ambient {

checkpoint_store::checkpoint_store(const sequence_memory &memory, slot_reader read_slots, cache_budgets budgets,
                                   std::unique_ptr<disk_mirror> mirror)
    : budgets(budgets), memory(memory), read_slots(std::move(read_slots)), disk(std::move(mirror)) {
    GGML_ASSERT(budgets.keeps_pages ? memory.token_bytes() > 0 : !disk);
    for (checkpoint &found : disk ? disk->load(memory, budgets.host_bytes) : std::vector<checkpoint>()) {
        insert(std::move(found));
    }
    // Memory is locked now, so that the first requests do not share the driver with that.
    constexpr size_t first_states = 3;
    memory.host->allocate(budgets.keeps_pages ? std::min(first_states * memory.state_bytes(), spare_bytes()) : 0);
}

void checkpoint_store::mark_untidy() {
    is_untidy = true;
    statistics().is_copying = true;
}

llama_seq_id checkpoint_store::holder(const checkpoint &sought, llama_seq_id besides) const {
    for (llama_seq_id slot = 0; size_t(slot) < held.size(); slot++) {
        if (slot != besides && sought.starts(held[slot])) {
            return slot;
        }
    }
    return -1;
}

bool checkpoint_store::is_usable(const checkpoint &each) const {
    return each.state.values->is_taken() && (each.is_paged() || holder(each) >= 0);
}

// One token at least must be left to decode.
const checkpoint *checkpoint_store::best_for(const prefix &prompt) const {
    const auto found = std::find_if(checkpoints.rbegin(), checkpoints.rend(), [&](const checkpoint &each) {
        return each.tokens < prompt.size() && each.starts(prompt) && is_usable(each);
    });
    return found == checkpoints.rend() ? nullptr : &*found;
}

int64_t checkpoint_store::match(llama_seq_id slot, const prefix &prompt) const {
    held = read_slots();
    const checkpoint *best = best_for(prompt);
    return std::max(best ? best->tokens : 0, prompt.extends(held[slot]) ? held[slot].size() : 0);
}

bool checkpoint_store::contains(const prefix &text, int64_t tokens) const {
    return std::any_of(checkpoints.begin(), checkpoints.end(),
                       [&](const checkpoint &each) { return each.tokens == tokens && each.starts(text); });
}

std::vector<checkpoint> checkpoint_store::locked_by(llama_seq_id slot) const {
    held = read_slots();
    transfer copies(*memory.host);
    std::vector<checkpoint> found;
    for (const checkpoint &each : checkpoints) {
        const snapshot &state = *each.state.values;
        if (!each.starts(held[slot])) {
            continue;
        }
        if (const auto values = state.on_device ? memory.pool->host_copy(copies, state) : state.on_host) {
            found.push_back(each.detached(values));
        }
    }
    return found;
}

// Tells the checkpoints what a new prompt means for them.
void checkpoint_store::visit(const std::shared_ptr<const prefix> &prompt) {
    // Where a conversation has gone on, nobody will ask for its old end.
    checkpoints.remove_if([&](const checkpoint &each) {
        return each.kind != place_kind::instructions && each.is_continued_by(*prompt) && !each.starts(*prompt);
    });
    const checkpoint *best = best_for(*prompt);
    for (checkpoint &each : checkpoints) {
        if (&each != best && (each.kind > place_kind::lasting || !each.starts(*prompt))) {
            continue;
        }
        each.last_use = clock;
        if (each.kind == place_kind::instructions && !each.is_shared) {
            // One from a saved slot does not know how its prompt went on.
            each.prompt = each.prompt->size() > each.tokens ? each.prompt : prompt;
            each.is_shared = !prompt->shares(*each.prompt, std::min(prompt->size(), each.prompt->size()) - end_margin);
        }
    }
}

checkpoint_store::restored checkpoint_store::restore(llama_seq_id slot, const std::shared_ptr<const prefix> &prompt,
                                                     bool may_reuse) {
    held = read_slots();
    clock++;
    restored result;
    const int64_t common = may_reuse ? held[slot].common_with(*prompt) : 0;
    const checkpoint *best = nullptr;
    if (may_reuse) {
        result.shared = common;
        result.unshared = held[slot].size() - common;
        for (const checkpoint &each : checkpoints) {
            if (prompt->shares(*each.prompt, result.shared + 1)) {
                result.shared = prompt->common_with(*each.prompt);
                result.unshared = each.prompt->size() - result.shared;
            }
        }
        visit(prompt);
        best = best_for(*prompt);
    }
    if (common >= (best ? best->tokens : 1) && prompt->extends(held[slot])) {
        result.tokens = common;
    } else {
        vacate(slot, best ? std::min(common, best->tokens) : 0, best);
        // A failed load leaves nothing of the slot that can be trusted.
        while (best && !load(slot, *best)) {
            checkpoints.remove_if([&](const checkpoint &each) { return &each == best; });
            held[slot] = {};
            best = best_for(*prompt);
        }
        if (best) {
            result = {best->tokens, result.shared, best->state.of_drafter, result.unshared};
        } else {
            memory.clear(slot);
        }
    }
    GGML_ASSERT(result.tokens < prompt->size());
    held[slot] = prompt->first(result.tokens);
    enforce_budgets(best);
    lock_ahead(prompt->size() - result.tokens);
    held[slot] = *prompt; // so that it locks what its decodes will insert
    mark_untidy();
    return result;
}

bool checkpoint_store::load(llama_seq_id slot, const checkpoint &source) {
    const int64_t common = std::min(held[slot].common_with(*source.prompt), source.tokens);
    transfer copies(*memory.host);
    if (common < source.tokens && source.is_paged()) {
        memory.keep_cells(slot, common);
        if (!memory.load_pages(copies, slot, source, common)) {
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

// Saves what would be lost if the slot kept only so many tokens.
void checkpoint_store::vacate(llama_seq_id slot, int64_t kept_tokens, const checkpoint *pinned) {
    transfer copies(*memory.host);
    for (checkpoint &each : checkpoints) {
        if (budgets.keeps_pages && each.tokens > kept_tokens && each.kind != place_kind::fleeting && !each.is_paged() &&
            each.starts(held[slot]) && holder(each, slot) < 0) {
            borrow_pages(each);
            if (make_room(missing_bytes(each), pinned)) {
                memory.save_pages(copies, slot, each, SIZE_MAX);
            }
        }
    }
}

void checkpoint_store::evict(llama_seq_id slot) {
    held = read_slots();
    vacate(slot, 0, nullptr);
    memory.clear(slot);
    mark_untidy();
}

void checkpoint_store::insert(checkpoint added) {
    GGML_ASSERT(added.tokens > 0 && added.tokens <= added.prompt->size());
    if (!added.state.values->is_taken() || contains(*added.prompt, added.tokens)) {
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
    // The tier's own count costs nothing, and is never the smaller.
    if (memory.host->allocated_bytes() > budgets.host_bytes) {
        fit_host(nullptr);
    }
    mark_untidy();
}

// What an edit has left behind cannot be told from another conversation with the same start, so both go.
void checkpoint_store::erase(llama_seq_id slot) {
    held = read_slots();
    const auto first = std::find_if(checkpoints.begin(), checkpoints.end(),
                                    [&](const checkpoint &each) { return each.starts(held[slot]); });
    if (first == checkpoints.end()) {
        return;
    }
    const prefix root = held[slot].first(first->tokens);
    checkpoints.remove_if(
        [&](const checkpoint &each) { return each.prompt->shares(root, root.size()) && holder(each, slot) < 0; });
    if (disk) {
        disk->erase_unloaded(root);
    }
    publish();
    mark_untidy();
}

// A page that ends early is not shared with a longer checkpoint, so one of instructions holds no speech.
void checkpoint_store::lend_pages(const checkpoint &lender, checkpoint &borrower) {
    const size_t own = borrower.pages.size();
    if (borrower.is_paged() || lender.pages.size() <= own ||
        !borrower.prompt->shares(*lender.prompt, borrower.end_of_page(own))) {
        return;
    }
    const int64_t common = borrower.prompt->common_with(*lender.prompt);
    for (size_t page = own;
         page < std::min(lender.pages.size(), borrower.all_pages()) &&
         lender.end_of_page(page) == borrower.end_of_page(page) && borrower.end_of_page(page) <= common;
         page++) {
        borrower.pages.push_back(lender.pages[page]);
    }
}

void checkpoint_store::borrow_pages(checkpoint &borrower) const {
    for (auto lender = checkpoints.rbegin(); lender != checkpoints.rend(); ++lender) {
        lend_pages(*lender, borrower);
    }
}

} // namespace ambient
