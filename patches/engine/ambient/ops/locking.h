// How the host's side asks the CUDA backend to lock memory. ggml's own ways either fault the pages in while they hold
// the driver's lock, which stalls every decode, or leave them read-only to the card.
#pragma once

#include <cstddef>

namespace ambient {

// The name under which the backend gives it out.
constexpr const char *page_locker_name = "ambient_lock_pages";

// Zero bytes unlock them. False if the driver refuses.
using page_locker = bool (*)(void *start, size_t bytes);

} // namespace ambient
