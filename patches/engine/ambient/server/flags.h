// The flags that the engine adds to llama-server.
#pragma once

#include "arg.h"

#include <functional>

namespace ambient {

void add_flags(const std::function<void(common_arg)> &add);

} // namespace ambient
