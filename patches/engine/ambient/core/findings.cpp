#include "ambient/core/findings.h"

#include "llama-impl.h"

#include <functional>
#include <utility>

namespace ambient {
namespace {

using namespace feature_sets;

enum obstacle_effect { idles, stops, limits };

struct obstacle_entry {
    obstacle_effect effect;
    feature_set features;
    const char *why;
};

constexpr obstacle_entry obstacle_table[] = {
#define AMBIENT_OBSTACLE(identifier, effect, features, why) {effect, features, why},
#include "ambient/core/features.inc"
};

void log_obstacle(feature_set features, const char *why) {
    if ((features & graph) == graph) {
        LLAMA_LOG_WARN("ambient: the engine is off: %s\n", why);
        return;
    }
    for (size_t i = 0; i < feature_count; i++) {
        if (features & only(feature(i))) {
            LLAMA_LOG_WARN("ambient: %s is off: %s\n", feature_table[i].name, why);
        }
    }
}

} // namespace

bool findings::meet(obstacle found) {
    if (found == obstacle::none) {
        return false;
    }
    const obstacle_entry &entry = obstacle_table[size_t(found)];
    const feature_set features = entry.features & scope;
    if (std::exchange(struck[size_t(found)], features) != features) {
        changes++;
        if (logs && entry.effect != idles) {
            log_obstacle(features, entry.why);
        }
    }
    return true;
}

bool findings::rule_out(feature which) const {
    feature_set absent = 0;
    for (size_t i = 0; i < struck.size(); i++) {
        absent |= obstacle_table[i].effect == limits ? nothing : struck[i];
    }
    return with_dependents(absent) & only(which);
}

void findings::include(const findings &others) {
    std::transform(struck.begin(), struck.end(), others.struck.begin(), struck.begin(), std::bit_or());
}

finding findings::of(feature which) const {
    for (size_t i = 0; i < struck.size(); i++) {
        const obstacle_entry &entry = obstacle_table[i];
        if (entry.effect != idles && !enabled(which)) {
            return {standing::off, "AMBIENT_DISABLE"};
        }
        if ((entry.effect == stops ? with_dependents(struck[i]) : struck[i]) & only(which)) {
            return {entry.effect == idles ? standing::unused : standing::off, entry.why};
        }
    }
    return {};
}

} // namespace ambient
