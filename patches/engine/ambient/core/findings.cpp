#include "ambient/core/findings.h"

#include "llama-impl.h"

namespace ambient {

bool findings::note(feature_set features, finding found) {
    const unsigned before = changes;
    for (size_t i = 0; i < feature_count; i++) {
        if ((features & only(feature(i))) && noted[i].state == standing::on) {
            noted[i] = found;
            changes++;
        }
    }
    return changes != before;
}

bool findings::allow(feature which, const char *obstacle) {
    const char *why = enabled(which) ? obstacle : switched_off;
    if (why) {
        turn_off(only(which), feature_names[int(which)], why);
    }
    return !why;
}

void findings::turn_off(feature_set features, const char *what, const char *why) {
    if (note(features, {standing::off, why}) && logs) {
        LLAMA_LOG_WARN("ambient: %s is off: %s\n", what, why);
    }
}

void findings::leave_unused(feature_set features, const char *why) { note(features, {standing::unused, why}); }

finding findings::of(feature which) const {
    const finding found = noted[int(which)];
    return found.state == standing::unused || enabled(which) ? found : finding{standing::off, switched_off};
}

} // namespace ambient
