// What the environment sets: AMBIENT_DISABLE, which is `all` or a comma list of features, and the measuring switch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ambient {

enum class feature {
#define AMBIENT_FEATURE(identifier, ...) identifier,
#include "ambient/core/features.inc"
};

using feature_set = uint64_t;

constexpr feature_set only(feature which) { return feature_set(1) << int(which); }

// The words in which the table writes a set.
namespace feature_sets {
inline constexpr feature_set nothing = 0;
#define AMBIENT_FEATURE(identifier, ...) inline constexpr feature_set identifier = only(feature::identifier);
#define AMBIENT_GROUP(identifier, features) inline constexpr feature_set identifier = features;
#include "ambient/core/features.inc"

struct feature_entry {
    const char *name;
    feature_set needs;
    const char *cost;
};

inline constexpr feature_entry feature_table[] = {
#define AMBIENT_FEATURE(identifier, name, needs, purpose, cost) {name, needs, cost},
#include "ambient/core/features.inc"
};
} // namespace feature_sets

using feature_sets::feature_table;
inline constexpr size_t feature_count = std::size(feature_table);
inline constexpr feature_set all_features = (feature_set(1) << feature_count) - 1;

// One pass is enough, because a feature is listed after those that it needs.
inline feature_set with_dependents(feature_set features) {
    for (size_t i = 0; i < feature_count; i++) {
        features |= feature_table[i].needs & features ? only(feature(i)) : 0;
    }
    return features;
}

inline feature_set features_named(const std::string &name) {
    std::string known;
    for (size_t i = 0; i < feature_count; i++) {
        if (name == feature_table[i].name) {
            return only(feature(i));
        }
        known += std::string(" ") + feature_table[i].name;
    }
    // A misspelt name would otherwise pass for a comparison.
    if (name != "all") {
        throw std::runtime_error("AMBIENT_DISABLE names no feature '" + name + "'; use all, or some of" + known);
    }
    return all_features;
}

// Those that AMBIENT_DISABLE names.
inline feature_set disabled_features() {
    static const feature_set named = [] {
        const char *given = std::getenv("AMBIENT_DISABLE");
        std::string list = given ? given : "";
        std::replace(list.begin(), list.end(), ',', ' ');
        std::istringstream names(list);
        feature_set features = 0;
        for (std::string name; names >> name;) {
            features |= features_named(name);
        }
        return features;
    }();
    return named;
}

inline bool is_named(feature which) { return disabled_features() & only(which); }

// Whether AMBIENT_DISABLE names neither the feature nor one that it needs.
inline bool enabled(feature which) {
    static const feature_set off = with_dependents(disabled_features());
    return !(off & only(which));
}

inline bool is_set(const char *variable) {
    const char *value = std::getenv(variable);
    return value && std::string(value) == "1";
}

// AMBIENT_RTX_OCCUPANCY=1: a larger card runs no more thread blocks on a multiprocessor than an RTX 3090 or 4090 would.
inline bool at_rtx_occupancy() {
    static const bool is_asked = is_set("AMBIENT_RTX_OCCUPANCY");
    return is_asked;
}

// AMBIENT_TILES=1: the log says once for each shape of product which kernel and tile it gets.
inline bool prints_tiles() {
    static const bool is_asked = is_set("AMBIENT_TILES");
    return is_asked;
}

} // namespace ambient
