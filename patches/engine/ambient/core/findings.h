// Which features a context runs. The code that decides notes it here, so that nothing repeats its rules.
#pragma once

#include "ambient/core/switches.h"
#include "llama.h"

#include <array>

namespace ambient {

// An unused feature has nothing to do for this model; one that is off would make it faster.
enum class standing { on, off, unused };

struct finding {
    standing state = standing::on;
    const char *why = nullptr; // a string literal
};

inline constexpr const char *switched_off = "AMBIENT_DISABLE";

// A feature that was off for any graph stays noted so, with the first cause.
class LLAMA_API findings {
  public:
    explicit findings(bool logs) : logs(logs) {}

    // Whether the feature may run, given what stands in its way, or null.
    bool allow(feature which, const char *obstacle);

    void turn_off(feature_set features, const char *what, const char *why);
    void leave_unused(feature_set features, const char *why);

    finding of(feature which) const;

    // Grows with each change.
    unsigned version() const { return changes; }

  private:
    bool logs;
    unsigned changes = 0;
    std::array<finding, feature_count> noted;

    bool note(feature_set features, finding found);
};

} // namespace ambient
