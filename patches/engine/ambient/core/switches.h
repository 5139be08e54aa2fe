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
#define AMBIENT_FEATURE(identifier, name, cost) identifier,
#include "ambient/core/features.inc"
#undef AMBIENT_FEATURE
};

inline constexpr const char *feature_names[] = {
#define AMBIENT_FEATURE(identifier, name, cost) name,
#include "ambient/core/features.inc"
#undef AMBIENT_FEATURE
};

// Of features that earlier releases had. They are accepted, and turn nothing off.
inline constexpr const char *retired_names[] = {"draft-overlap"};

inline constexpr size_t feature_count = std::size(feature_names);

using feature_set = uint64_t;

constexpr feature_set only(feature which) { return feature_set(1) << int(which); }
constexpr feature_set features_from(feature first, feature last) { return 2 * only(last) - only(first); }

inline constexpr feature_set all_features = (feature_set(1) << feature_count) - 1;
inline constexpr feature_set graph_features = features_from(feature::matvec, feature::captures);
inline constexpr feature_set draft_features = features_from(feature::draft_graph, feature::draft_hand_over);

// A misspelt name throws: it would otherwise pass for a comparison.
inline feature_set parse_features(std::string list) {
    std::replace(list.begin(), list.end(), ',', ' ');
    std::istringstream names(list);
    feature_set features = 0;
    for (std::string name; names >> name;) {
        const auto found = std::find(std::begin(feature_names), std::end(feature_names), name);
        if (name == "all") {
            features = all_features;
        } else if (found != std::end(feature_names)) {
            features |= only(feature(found - std::begin(feature_names)));
        } else if (std::count(std::begin(retired_names), std::end(retired_names), name) == 0) {
            std::string message = "AMBIENT_DISABLE names no feature '" + name + "'; use all, or some of";
            for (const char *known : feature_names) {
                message += std::string(" ") + known;
            }
            throw std::runtime_error(message);
        }
    }
    return features;
}

inline feature_set disabled_features() {
    static const feature_set features = [] {
        const char *list = std::getenv("AMBIENT_DISABLE");
        return parse_features(list ? list : "");
    }();
    return features;
}

inline bool enabled(feature which) { return !(disabled_features() & only(which)); }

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
