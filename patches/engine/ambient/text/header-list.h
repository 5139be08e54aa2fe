// Writes a list of a client's words into a reply's header.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

namespace ambient {

// Lists what a reply's tools demand and its grammar does not enforce.
inline constexpr const char *unenforced_header = "X-Ambient-Unenforced";

// Each is spelled as in a URL. A list that is too long ends with a star.
inline std::string header_list(const std::vector<std::string> &words) {
    constexpr size_t most_bytes = 2048;
    std::string list;
    for (const std::string &word : words) {
        list += list.empty() ? "" : ", ";
        for (const unsigned char byte : word) {
            const bool is_plain = byte > ' ' && byte < 127 && byte != '%' && byte != ',';
            char spelling[4];
            std::snprintf(spelling, sizeof spelling, is_plain ? "%c" : "%%%02X", byte);
            list += spelling;
        }
        if (list.size() > most_bytes) {
            return list.substr(0, list.rfind(' ', most_bytes) + 1) + "*";
        }
    }
    return list;
}

} // namespace ambient
