// How far a drafter's cache may lag behind a reply. The drafter keeps to this, and the store relies on it.
#pragma once

#include <cstdint>

namespace ambient {

// The store takes a page as final once so many tokens follow it.
constexpr int32_t unsettled_tokens = 128;

} // namespace ambient
