// Preloaded into a server, this plants a fault: what comes back from the host never arrives.
#include "ambient/state/host-tier.h"

void ambient::transfer::copy_in(ggml_tensor *, size_t, const blob &, size_t, size_t) {}
