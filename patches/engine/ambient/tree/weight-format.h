// The block types that our products read, without the type ids that only some trees have. The first three are
// ternary; the others, which drafters have, are called dense.
#pragma once

#include <cstdint>

namespace ambient {

enum class weight_format : int32_t { ptq1_0, pq2_0, q2_0, q4_0, q8_0, q4_k, q6_k };

} // namespace ambient
