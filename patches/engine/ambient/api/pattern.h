// Rewrites a regular expression in the few forms that upstream turns into a sound grammar for a JSON string.
#pragma once

#include <optional>
#include <string>

namespace ambient::api {

// Only character classes, groups, choices and repetitions remain. Nothing if the pattern needs more, is not anchored
// at both ends, or is over 1,000 bytes long.
std::optional<std::string> plain_pattern(const std::string &pattern);

} // namespace ambient::api
