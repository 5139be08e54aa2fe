// Where each tree's server listens.
#pragma once

#include "ambient/tree/traits.h"
#include "common.h"

namespace ambient {

inline std::vector<std::string> hosts_of(const common_params &params) {
#if AMBIENT_TREE_LISTENS_ON_SEVERAL
    return params.hostnames;
#else
    return {params.hostname};
#endif
}

} // namespace ambient
