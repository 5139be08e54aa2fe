// The obstacles that a context has met. What follows from them for each feature is in features.inc.
#pragma once

#include "ambient/core/switches.h"
#include "llama.h"

#include <array>

namespace ambient {

enum class obstacle {
#define AMBIENT_OBSTACLE(identifier, ...) identifier,
#include "ambient/core/features.inc"
    none
};

// The first obstacle whose condition holds.
inline obstacle first_of(std::initializer_list<std::pair<bool, obstacle>> tests) {
    const auto met = std::find_if(tests.begin(), tests.end(), [](const auto &test) { return test.first; });
    return met == tests.end() ? obstacle::none : met->second;
}

inline obstacle unless(bool holds, obstacle otherwise) { return holds ? obstacle::none : otherwise; }

// An unused feature has nothing to do for this model; one that is off would make it better.
enum class standing { on, off, unused };

struct finding {
    standing state = standing::on;
    const char *why = nullptr;
};

// An obstacle that any graph has met stays noted.
class LLAMA_API findings {
  public:
    // Only features in `scope` are held against an obstacle: a drafter's attention says nothing of the model's.
    explicit findings(feature_set scope = all_features, bool logs = false) : scope(scope), logs(logs) {}

    // Notes the obstacle, and returns whether there is one.
    bool meet(obstacle found);

    // Whether the feature may run, given what stands in its way.
    bool allow(feature which, obstacle found) { return enabled(which) && !meet(found); }

    // Whether the feature, or one that it needs, cannot run in this context.
    bool rule_out(feature which) const;

    void include(const findings &others);
    finding of(feature which) const;

    // Grows with each change.
    unsigned version() const { return changes; }

  private:
    feature_set scope;
    bool logs;
    unsigned changes = 0;
    std::array<feature_set, size_t(obstacle::none)> struck = {}; // by each obstacle itself
};

} // namespace ambient
