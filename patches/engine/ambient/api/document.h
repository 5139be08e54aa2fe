// The JSON type of this folder. It never crosses a hook, because upstream's own type differs between the trees.
#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace ambient::api {

using document = nlohmann::ordered_json;

// Null if there is no such member, or `object` is not an object.
inline const document &member(const document &object, const char *key) {
    static const document none;
    const auto found = object.find(key);
    return found == object.end() ? none : *found;
}

// Empty if the member is not a string.
inline std::string text_at(const document &object, const char *key) {
    const document &value = member(object, key);
    return value.is_string() ? value.get<std::string>() : "";
}

// A reply that was cut short may end inside a character.
inline std::string to_text(const document &value) {
    return value.dump(-1, ' ', false, document::error_handler_t::replace);
}

} // namespace ambient::api
