// The limits on a request, whatever its route. docs/clients.md has them as a table.
#pragma once

#include <cstddef>
#include <string>

namespace ambient::api {

constexpr size_t most_body_bytes = 32 << 20;

// Of all bodies being served. A small request is never refused for the large ones.
constexpr size_t most_bytes_at_once = 128 << 20, small_body_bytes = 1 << 20;

constexpr size_t deepest_nesting = 256;

inline std::string too_large() {
    return "the request has more than " + std::to_string(most_body_bytes >> 20) + " MiB, which is the limit";
}

// Throws std::invalid_argument if the body is past a limit. It builds nothing, since copying a value recurses and a
// large object takes quadratic time. A body that is not JSON is left to its handler.
void check_limits(const std::string &body);

} // namespace ambient::api
