// The sampler that a task brings to its slot.
#pragma once

#include "sampling.h"

namespace ambient {

using prepared_sampler = common_sampler_ptr;

} // namespace ambient
