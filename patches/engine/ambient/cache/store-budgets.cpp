// What the store's checkpoints are worth, and which go when a budget is spent.
#include "ambient/cache/store.h"

#include "ambient/core/options.h"

namespace ambient {
namespace {

bool any(const checkpoint &) { return true; }

} // namespace

// The tokens that it saves over the one before it, for each byte, and for each request since it was of use. A long
// conversation so keeps fewer checkpoints the further back they lie.
double checkpoint_store::worth(std::list<checkpoint>::const_iterator judged) const {
    constexpr double state_in_tokens = 2048;
    const auto before = std::find_if(std::make_reverse_iterator(judged), checkpoints.rend(),
                                     [&](const checkpoint &each) { return each.starts(*judged->prompt); });
    const double saved = double(judged->tokens - (before == checkpoints.rend() ? 0 : before->tokens));
    return judged->kind == place_kind::fleeting ? 0
                                                : saved / (saved + state_in_tokens) / (1 + clock - judged->last_use);
}

template <typename Filter> bool checkpoint_store::drop_cheapest(Filter may_go) {
    auto cheapest = checkpoints.end();
    double least = 0;
    for (auto each = checkpoints.begin(); each != checkpoints.end(); ++each) {
        if (may_go(*each) && (cheapest == checkpoints.end() || worth(each) < least)) {
            cheapest = each, least = worth(each);
        }
    }
    memory.host->wait();
    return cheapest != checkpoints.end() && (checkpoints.erase(cheapest), true);
}

template <typename Filter> size_t checkpoint_store::host_bytes(Filter is_counted) const {
    std::vector<const blob *> blobs;
    for (const checkpoint &each : checkpoints) {
        if (is_counted(each)) {
            for (const auto &page : each.pages) {
                blobs.push_back(page->rows.get());
            }
            blobs.push_back(holder(each) < 0 ? each.state.values->on_host.get() : nullptr);
        }
    }
    std::sort(blobs.begin(), blobs.end());
    size_t bytes = 0;
    std::for_each(blobs.begin(), std::unique(blobs.begin(), blobs.end()),
                  [&](const blob *each) { bytes += each ? blob::rounded(each->size) : 0; });
    return bytes;
}

size_t checkpoint_store::spare_bytes() const {
    return budgets.host_bytes - std::min(budgets.host_bytes, host_bytes(any));
}

// Drops nothing unless that will do.
bool checkpoint_store::make_room(size_t bytes, const checkpoint *spared) {
    const auto stays = [&](const checkpoint &each) { return &each == spared || holder(each) >= 0; };
    if (bytes > budgets.host_bytes || host_bytes(stays) > budgets.host_bytes - bytes) {
        return false;
    }
    while (spare_bytes() < bytes && drop_cheapest(std::not_fn(stays))) {
    }
    return true;
}

void checkpoint_store::enforce_budgets(const checkpoint *spared) {
    checkpoints.remove_if([&](const checkpoint &each) {
        return !is_taken(*each.state.values) || (!each.is_paged() && holder(each) < 0);
    });
    for (const prefix &slot : held) {
        const auto is_in_slot = [&](const checkpoint &each) { return each.starts(slot); };
        while (size_t(std::count_if(checkpoints.begin(), checkpoints.end(), is_in_slot)) > budgets.of_slot &&
               drop_cheapest([&](const checkpoint &each) { return &each != spared && is_in_slot(each); })) {
        }
    }
    while ((statistics().host_bytes = host_bytes(any)) > budgets.host_bytes &&
           drop_cheapest([&](const checkpoint &each) { return holder(each) < 0; })) {
    }
    statistics().checkpoints = checkpoints.size();
}

void checkpoint_store::publish() {
    if (!disk) {
        return;
    }
    std::multimap<double, const checkpoint *, std::greater<>> ranked;
    for (auto each = checkpoints.cbegin(); each != checkpoints.cend(); ++each) {
        if (is_for_disk(*each) && each->is_paged() && each->state.values->on_host) {
            ranked.emplace(worth(each), &*each);
        }
    }
    std::vector<filed_checkpoint> wanted;
    for (const auto &[value, each] : ranked) {
        wanted.push_back(filed_checkpoint::of(*each));
    }
    disk->follow(std::move(wanted));
}

} // namespace ambient
