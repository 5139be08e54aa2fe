// Some of upstream's warnings quote a request or a reply. A log is kept for weeks, and pasted into bug reports.
#pragma once

#include "ambient/tree/wording.h"
#include "log.h"

#include <cstring>

#define AMBIENT_WITHHELD " (--verbosity 5 logs the text)\n"

namespace ambient {

// The format to log in place of `format`. A replacement prints none of the arguments.
inline const char *discreet(const char *format) {
    static const struct {
        const char *mark, *replacement;
    } quoting[] = {
        {wording::log_of_exception, "a request failed, and its client was told why" AMBIENT_WITHHELD},
        {wording::log_of_second_exception, "a request failed, and so did the error reply" AMBIENT_WITHHELD},
        {wording::log_of_failed_task, "a task failed, and its client was told why" AMBIENT_WITHHELD},
        {wording::log_of_unparsed_reply, "a reply did not match the chat format" AMBIENT_WITHHELD},
        {wording::log_of_refused_start, "a grammar refused the start of the reply" AMBIENT_WITHHELD},
        {wording::log_of_billing_header, "a system prompt has a malformed billing header" AMBIENT_WITHHELD},
        {wording::log_of_bare_tool, "skipping a tool that has no function" AMBIENT_WITHHELD},
        {wording::log_of_image_address, "downloading an image" AMBIENT_WITHHELD},
    };
    if (common_log_get_verbosity_thold() < LOG_LEVEL_DEBUG) {
        for (const auto &line : quoting) {
            if (std::strstr(format, line.mark)) {
                return line.replacement;
            }
        }
    }
    return format;
}

} // namespace ambient
