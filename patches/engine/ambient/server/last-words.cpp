// Upstream prints its log from a thread that nothing waits for, so a program that ends may lose its last lines: the
// reason it failed, or its results.
#include "log.h"

#include <cstdlib>

namespace {

// Pausing waits until all that is queued has been printed.
[[maybe_unused]] const int registered = std::atexit([] { common_log_pause(common_log_main()); });

} // namespace
