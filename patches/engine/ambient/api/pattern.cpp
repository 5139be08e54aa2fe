#include "ambient/api/pattern.h"

#include <cctype>
#include <cstdio>
#include <string_view>

namespace ambient::api {
namespace {

using piece = std::optional<std::string>;

constexpr size_t longest_pattern = 1000;
// These cannot stand in a JSON string as they are.
const std::string unwritable = R"(\x00-\x1F\x22\x5C)";

bool take(std::string_view &rest, std::string_view start) {
    const bool is_there = rest.substr(0, start.size()) == start;
    rest.remove_prefix(is_there ? start.size() : 0);
    return is_there;
}

// One character or shorthand, as it is written inside a class.
piece take_characters(std::string_view &rest) {
    for (const auto &[shorthand, members] : {std::pair{"\\d", "0-9"}, {"\\w", "0-9A-Za-z_"}, {"\\s", " "}}) {
        if (take(rest, shorthand)) {
            return members;
        }
    }
    const bool is_escaped = take(rest, "\\");
    const unsigned char first = rest.empty() ? 0 : rest[0];
    if (first < ' ' || first == '"' || first == '\\' || (is_escaped && std::isalnum(first))) {
        return std::nullopt;
    }
    const size_t length = first < 0x80 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    std::string character(rest.substr(0, length));
    rest.remove_prefix(character.size());
    if (length == 1 && !std::isalnum(first)) {
        char escape[8];
        std::snprintf(escape, sizeof escape, "\\x%02X", first);
        character = escape;
    }
    return character;
}

// After its opening bracket.
piece take_class(std::string_view &rest) {
    std::string members = take(rest, "^") ? "^" + unwritable : "";
    while (!take(rest, "]")) {
        const bool is_shorthand = rest.size() > 1 && rest[0] == '\\' && std::isalpha((unsigned char)rest[1]);
        const unsigned char low = rest.size() > 1 ? rest[rest[0] == '\\'] : 0;
        const piece first = take_characters(rest);
        if (!first) {
            return std::nullopt;
        }
        members += *first;
        if (!is_shorthand && rest.size() > 1 && rest[1] != ']' && take(rest, "-")) {
            const unsigned char high = rest[0];
            const piece last = take_characters(rest);
            if (!last || high == '\\' || high < low || (low < '"' && high > '"') || (low < '\\' && high > '\\')) {
                return std::nullopt;
            }
            members += "-" + *last;
        }
    }
    return members.empty() ? piece() : "[" + members + "]";
}

piece take_atom(std::string_view &rest) {
    if (take(rest, "[")) {
        return take_class(rest);
    }
    if (take(rest, ".")) {
        return "[^" + unwritable + "]";
    }
    if (take(rest, "\\S")) {
        return "[^ " + unwritable + "]";
    }
    if (std::string_view("^$*+?{").find(rest[0]) != std::string_view::npos) {
        return std::nullopt;
    }
    const piece characters = take_characters(rest);
    return characters ? "[" + *characters + "]" : piece();
}

// Empty if none follows. A malformed one is left for take_atom to refuse.
std::string take_repetition(std::string_view &rest) {
    const std::string text(rest.substr(0, 12));
    unsigned least = 0, most = 0;
    const int counts = std::sscanf(text.c_str(), "{%3u,%3u", &least, &most);
    const std::string counted = "{" + std::to_string(least);
    for (const std::string &form : {std::string("*"), std::string("+"), std::string("?"), counted + "}", counted + ",}",
                                    counted + "," + std::to_string(most) + "}"}) {
        if ((counts < 2 || least <= most) && take(rest, form)) {
            take(rest, "?");
            return form;
        }
    }
    return "";
}

} // namespace

std::optional<std::string> plain_pattern(const std::string &pattern) {
    if (pattern.size() < 3 || pattern.size() > longest_pattern || pattern.front() != '^' || pattern.back() != '$') {
        return std::nullopt;
    }
    std::string_view rest = std::string_view(pattern).substr(1, pattern.size() - 2);
    std::string plain;
    int open_groups = 0;
    while (!rest.empty()) {
        if (take(rest, "(?:") || take(rest, "(")) {
            plain += "(";
            open_groups++;
        } else if (take(rest, "|")) {
            plain += "|";
        } else {
            const bool closes = take(rest, ")");
            const piece atom = closes ? piece(")") : take_atom(rest);
            open_groups -= closes;
            if (!atom || open_groups < 0) {
                return std::nullopt;
            }
            plain += *atom + take_repetition(rest);
        }
    }
    return open_groups == 0 ? "^" + plain + "$" : piece();
}

} // namespace ambient::api
