#include "ambient/core/options.h"

namespace ambient {

engine_options &options() {
    static engine_options given;
    return given;
}

engine_statistics &statistics() {
    static engine_statistics counters;
    return counters;
}

} // namespace ambient
