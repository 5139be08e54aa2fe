#include "ambient/api/fields.h"

#include <algorithm>
#include <climits>

namespace ambient::api {
namespace {

// The schema of a format, as any of the APIs writes one. Null for plain text.
document schema_of(const document &format) {
    const std::string type = text_at(format, "type");
    if (format.is_null() || format == document::object() || type == "text") {
        return nullptr;
    }
    const document &wrapper = member(format, "json_schema");
    for (const document *holder : {&wrapper, &format}) {
        if (const document &schema = member(*holder, "schema"); !schema.is_null()) {
            return schema;
        }
    }
    // Some clients leave out the level that has the name.
    for (const char *keyword : {"type", "properties", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}) {
        if (wrapper.contains(keyword)) {
            return wrapper;
        }
    }
    if (type != "json_object") {
        throw std::invalid_argument("the format has no schema; write {\"type\": \"json_schema\", \"json_schema\": "
                                    "{\"schema\": ...}}, or give it the type \"json_object\" or \"text\"");
    }
    return {{"type", "object"}};
}

std::invalid_argument wrong_field(const document &object, const char *key, const char *due) {
    const char *fault = member(object, key).is_null() ? "' is required, and must be " : "' must be ";
    return std::invalid_argument("'" + std::string(key) + fault + due);
}

} // namespace

document parse_request(const std::string &text) {
    document body;
    try {
        body = document::parse(text);
    } catch (const document::exception &error) {
        throw std::invalid_argument(std::string("the request is not JSON: ") + error.what());
    }
    if (!body.is_object()) {
        throw std::invalid_argument("the request must be a JSON object");
    }
    for (auto at = body.begin(); at != body.end();) {
        at = at->is_null() ? body.erase(at) : std::next(at);
    }
    return body;
}

document take(document &object, const char *key) {
    const auto found = object.find(key);
    if (found == object.end()) {
        return nullptr;
    }
    document value = std::move(*found);
    object.erase(found);
    return value;
}

std::string optional_text(const document &object, const char *key) {
    return member(object, key).is_null() ? "" : required_text(object, key);
}

const document &optional_list(const document &object, const char *key) {
    return member(object, key).is_null() ? member(object, key) : required_list(object, key);
}

const std::string &required_text(const document &object, const char *key) {
    if (!member(object, key).is_string()) {
        throw wrong_field(object, key, "a string");
    }
    return member(object, key).get_ref<const std::string &>();
}

const document &required_list(const document &object, const char *key) {
    if (!member(object, key).is_array()) {
        throw wrong_field(object, key, "an array");
    }
    return member(object, key);
}

std::optional<int> count_at(const document &object, const char *key) {
    const document &value = member(object, key);
    if (!value.is_number_integer() || (!value.is_number_unsigned() && value < 0)) {
        return std::nullopt;
    }
    return int(std::min<uint64_t>(value.get<uint64_t>(), INT_MAX));
}

const document &unwrapped(const document &value, const char *wrapper) {
    return member(value, wrapper).is_object() ? member(value, wrapper) : value;
}

void refuse_fields(const document &body, std::initializer_list<const char *> keys, const char *remedy) {
    for (const char *key : keys) {
        const document &value = member(body, key);
        if (!value.is_null() && value != false && value != "" && value != document::array()) {
            throw std::invalid_argument("'" + std::string(key) + "' is not supported; " + remedy);
        }
    }
}

void require_one_choice(const document &body) {
    for (const char *key : {"n", "n_cmpl"}) {
        if (member(body, key) != 1) {
            refuse_fields(body, {key}, "ask for a chat completion");
        }
    }
}

std::invalid_argument unknown_type(const char *what, const std::string &type) {
    return std::invalid_argument(std::string(what) + " of the type " + to_text(type) +
                                 " is not supported; leave it out");
}

document take_format(document &body) {
    refuse_fields(body, {"guided_regex", "guided_choice", "guided_grammar", "structured_outputs"},
                  "use response_format or grammar");
    // A schema that is given outright says more than "json_object" beside it.
    const document candidates[] = {take(body, "json_schema"),
                                   take(body, "guided_json"),
                                   schema_of(take(body, "response_format")),
                                   schema_of(member(body, "output_format")),
                                   schema_of(member(member(body, "output_config"), "format")),
                                   schema_of(member(member(body, "text"), "format"))};
    for (const document &schema : candidates) {
        if (!schema.is_null() && !text_at(body, "grammar").empty()) {
            throw std::invalid_argument("a request cannot have both a format and a grammar; send one of them");
        }
        if (!schema.is_null()) {
            body.erase("grammar");
            return schema;
        }
    }
    return nullptr;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
    return std::find(words.begin(), words.end(), word) != words.end();
}

} // namespace ambient::api
