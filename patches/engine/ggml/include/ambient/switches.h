// AMBIENT_DISABLE: `all`, or a comma list of the features below.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ambient {

enum class feature {
    matvec,
    gemm,
    share,
    fuse_norm,
    fuse_swiglu,
    fuse_gate,
    state,
    attention,
    embedding,
    mask,
    uploads,
    captures,
    checkpoints,
    rooms,
    hang_ups,
    hand_offs,
    tokenise,
    detokenise,
    draft_graph,
    draft_chain,
    draft_head,
    draft_vocabulary,
    draft_copy,
    draft_fetch,
    draft_hand_over,
    draft_overlap,
    sampling,
};

inline constexpr const char *feature_names[] = {
    "matvec",           "gemm",       "share",       "fuse-norm",       "fuse-swiglu",   "fuse-gate",   "state",
    "attention",        "embedding",  "mask",        "uploads",         "captures",      "checkpoints", "rooms",
    "hang-ups",         "hand-offs",  "tokenise",    "detokenise",      "draft-graph",   "draft-chain", "draft-head",
    "draft-vocabulary", "draft-copy", "draft-fetch", "draft-hand-over", "draft-overlap", "sampling",
};
static_assert(std::size(feature_names) == size_t(feature::sampling) + 1);

inline constexpr unsigned all_features = (1u << std::size(feature_names)) - 1;

// A misspelt name throws: it would otherwise pass for a comparison.
inline unsigned parse_features(std::string list) {
    std::replace(list.begin(), list.end(), ',', ' ');
    std::istringstream names(list);
    unsigned features = 0;
    for (std::string name; names >> name;) {
        const auto found = std::find(std::begin(feature_names), std::end(feature_names), name);
        if (name != "all" && found == std::end(feature_names)) {
            std::string message = "AMBIENT_DISABLE names no feature '" + name + "'; use all, or some of";
            for (const char *known : feature_names) {
                message += std::string(" ") + known;
            }
            throw std::runtime_error(message);
        }
        features |= name == "all" ? all_features : 1u << (found - std::begin(feature_names));
    }
    return features;
}

inline unsigned disabled_features() {
    static const unsigned features = [] {
        const char *list = std::getenv("AMBIENT_DISABLE");
        return parse_features(list ? list : "");
    }();
    return features;
}

inline bool enabled(feature which) { return !(disabled_features() >> int(which) & 1); }

// Off unless asked for: it does nothing for a card that is bound by instructions, but may for one bound by bandwidth.
inline bool prefetches() {
    static const bool is_asked = [] {
        const char *value = std::getenv("AMBIENT_PREFETCH");
        return value && std::string(value) == "1";
    }();
    return is_asked;
}

} // namespace ambient
