#include "ambient/server/discretion.h"

#include "common.h"
#include "log.h"

#include <atomic>

namespace ambient {
namespace {

std::atomic<bool> may_be_private{false};

// Upstream's macros need an argument, so a fixed line is passed as a string. The library's lines also come so.
bool is_whole_line(std::string_view format) {
    return format == "%s" || string_ends_with(format, ".*s: %s") || string_ends_with(format, "task %d | %s");
}

} // namespace

void expect_private_text() { may_be_private = true; }

std::string discreet(const char *format) {
    std::string_view rest = format;
    if (!may_be_private || rest.find("%s") == rest.npos || is_whole_line(rest) ||
        common_log_get_verbosity_thold() >= LOG_LEVEL_DEBUG) {
        return format;
    }
    std::string line;
    for (size_t at; (at = rest.find('%')) != rest.npos;) {
        line.append(rest.substr(0, at)).append("...");
        rest.remove_prefix(std::min(rest.find_first_of("cdfgpsux%", at + 1), rest.size() - 1) + 1);
    }
    return line.append(rest.substr(0, rest.find_last_not_of('\n') + 1)) + " (--verbosity 5 logs the text)\n";
}

} // namespace ambient
