// Preloaded into a server, it drops every copy from the host, so that a slot goes on from what it held before.
#include "ambient/state/host-tier.h"

void ambient::host_tier::copy_in(ggml_tensor *, size_t, const blob &, size_t, size_t) {}
