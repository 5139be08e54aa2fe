// Why the part of a prompt that was read did not come from the cache.
#pragma once

#include <cstdint>

namespace ambient {

// From the harmless to the costly.
enum class cache_miss { unknown, continued, unseen, changed, no_checkpoint, disabled };

inline const char *name_of(cache_miss miss) {
    constexpr const char *names[] = {"unknown", "continued", "unseen", "changed", "no_checkpoint", "disabled"};
    return names[int(miss)];
}

struct cache_lookup {
    cache_miss miss = cache_miss::unknown;
    int64_t shared = 0; // tokens that an earlier prompt also started with
};

} // namespace ambient
