// The field that a context's parameters get. Nearly all of libllama includes this, so it says no more.
#pragma once

#include <memory>

namespace ambient {

struct context_state;
using context_handle = std::shared_ptr<context_state>;

} // namespace ambient
