// Many of upstream's warnings quote a request or a reply. A log is kept for weeks, and pasted into bug reports.
#pragma once

#include <string>

namespace ambient {

// From now on, any string that a line of the log is given may be a client's.
void expect_private_text();

// The format to log in place of `format`. One that would print such a string prints none of its arguments.
std::string discreet(const char *format);

} // namespace ambient
