// Reads the fields of a request. Whatever has the wrong type throws std::invalid_argument, which names the field.
#pragma once

#include "ambient/api/document.h"

#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace ambient::api {

// The text must be a JSON object, and its limits have been checked. Clients write null for what they leave unset.
document parse_request(const std::string &text);

// Removes a member and returns it, or null.
document take(document &object, const char *key);

// A member that is absent or null counts as empty.
std::string optional_text(const document &object, const char *key);
const document &optional_list(const document &object, const char *key);

const std::string &required_text(const document &object, const char *key);
const document &required_list(const document &object, const char *key);

// Nothing unless the member is a whole number of zero or more.
std::optional<int> count_at(const document &object, const char *key);

// Some APIs put inside an object what others write beside its type.
const document &unwrapped(const document &value, const char *wrapper);

// For fields that ask for what this server cannot do. One that is false or empty asks for nothing.
void refuse_fields(const document &body, std::initializer_list<const char *> keys, const char *remedy);

// Only a chat completion has a place for several.
void require_one_choice(const document &body);

// `what` is, for instance, "a content block".
std::invalid_argument unknown_type(const char *what, const std::string &type);

// Removes the format from wherever a client has put it, and returns its schema or null.
document take_format(document &body);

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);

} // namespace ambient::api
