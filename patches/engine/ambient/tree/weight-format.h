// The ternary block types, without the type ids that only some trees have.
#pragma once

#include <cstdint>

namespace ambient {

enum class weight_format : int32_t { ptq1_0, pq2_0 };

} // namespace ambient
