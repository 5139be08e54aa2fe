#include "ambient/api/schema.h"

#include "ambient/api/pattern.h"

#include <algorithm>

namespace ambient::api {
namespace {

constexpr int deepest_schema = 32;
// Upstream writes a rule for each repetition, and refuses 2,000.
constexpr int longest_repetition = 1000;

bool is_among(const std::string &word, std::initializer_list<const char *> words) {
    return std::find(words.begin(), words.end(), word) != words.end();
}

// Follows references within the root. Null if one leads elsewhere, nowhere or in a circle.
const document *resolved(const document &schema, const document &root) {
    const document *at = &schema;
    for (int step = 0; step < deepest_schema; step++) {
        if (!at->contains("$ref")) {
            return at->is_object() ? at : nullptr;
        }
        const std::string reference = text_at(*at, "$ref");
        if (reference.rfind("#/", 0) != 0) {
            return nullptr;
        }
        try {
            at = &root.at(document::json_pointer(reference.substr(1)));
        } catch (const document::exception &) {
            return nullptr;
        }
    }
    return nullptr;
}

bool is_type(const document &type) {
    return type.is_string() &&
           is_among(type.get<std::string>(), {"string", "number", "integer", "boolean", "null", "array", "object"});
}

bool is_list_of(const document &list, bool (*fits)(const document &)) {
    return list.is_array() && std::all_of(list.begin(), list.end(), fits);
}

// Upstream reads an empty schema as any object, and one with only an annotation as any value.
document any_value() { return {{"description", ""}}; }

struct loosening {
    const document &root;
    detail kept;

    document of(const document &schema, int depth) const {
        if (depth > (kept == detail::names ? 0 : deepest_schema)) {
            return text_at(schema, "type") == "string" ? document{{"type", "string"}} : any_value();
        }
        document result = document::object();
        for (auto at = schema.begin(); schema.is_object() && at != schema.end(); ++at) {
            if (keeps(schema, at.key(), *at)) {
                result[at.key()] = rewritten(at.key(), *at, depth + 1);
            }
        }
        return result.empty() && depth > 0 ? any_value() : result;
    }

    bool keeps(const document &schema, const std::string &key, const document &value) const {
        const bool has_bounds = kept == detail::bounds;
        if (is_among(key, {"minLength", "maxLength", "minItems", "maxItems"})) {
            return has_bounds && value.is_number_unsigned() && value <= longest_repetition;
        }
        if (is_among(key, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})) {
            return has_bounds && value > -1e18 && value < 1e18;
        }
        if (is_among(key, {"pattern", "format"})) {
            return has_bounds && value.is_string() && (key == "format" || plain_pattern(value.get<std::string>()));
        }
        if (is_among(key, {"enum", "anyOf", "oneOf", "allOf"})) {
            return value.is_array() && !value.empty();
        }
        if (is_among(key, {"properties", "$defs", "definitions"})) {
            return value.is_object();
        }
        if (key == "type") {
            return is_type(value) || (!value.empty() && is_list_of(value, is_type));
        }
        if (key == "required") {
            return is_list_of(value, [](const document &name) { return name.is_string(); });
        }
        if (key == "$ref") {
            // Only definitions are sure to be loosened too.
            const std::string reference = text_at(schema, "$ref");
            return resolved(schema, root) &&
                   (reference.rfind("#/$defs/", 0) == 0 || reference.rfind("#/definitions/", 0) == 0 ||
                    reference.rfind("#/properties/", 0) == 0);
        }
        // Upstream follows references under any key, even one that it otherwise ignores.
        return is_among(key, {"items", "prefixItems", "additionalProperties"}) || !value.is_structured() ||
               to_text(value).find("\"$ref\"") == std::string::npos;
    }

    document rewritten(const std::string &key, const document &value, int depth) const {
        if (key == "pattern") {
            return *plain_pattern(value.get<std::string>());
        }
        if (is_among(key, {"properties", "$defs", "definitions", "anyOf", "oneOf", "allOf"}) ||
            (is_among(key, {"items", "prefixItems"}) && value.is_array())) {
            document each = value;
            for (document &schema : each) {
                schema = of(schema, depth);
            }
            return each;
        }
        const bool is_schema =
            is_among(key, {"items", "prefixItems"}) || (key == "additionalProperties" && !value.is_boolean());
        return is_schema ? of(value, depth) : value;
    }
};

// Upstream looks for a tool's parameters only under `properties`.
document with_every_parameter(const document &schema) {
    if (!schema.is_object()) {
        return document::object();
    }
    document result = schema;
    if (const document *target = resolved(schema, schema); target && target != &schema) {
        result.erase("$ref");
        result.update(*target);
    }
    const document required = member(result, "required");
    for (const document &name : required) {
        if (name.is_string() && (member(result, "properties").is_object() || !result.contains("properties"))) {
            result["properties"].emplace(name.get<std::string>(), document{{"type", "string"}});
        }
    }
    return result;
}

// Adds the strings that a schema lists. False if it allows others too. `steps` bounds the walk through references.
bool collect_strings(const document &start, const document &root, int &steps, std::vector<std::string> &found) {
    const document *schema = --steps < 0 ? nullptr : resolved(start, root);
    if (!schema) {
        return false;
    }
    if (schema->contains("const") || member(*schema, "enum").is_array()) {
        const document values =
            schema->contains("const") ? document::array({member(*schema, "const")}) : member(*schema, "enum");
        for (const document &value : values) {
            if (value.is_string()) {
                found.push_back(value.get<std::string>());
            }
        }
        return true;
    }
    for (const char *key : {"anyOf", "oneOf", "allOf"}) {
        const document &choices = member(*schema, key);
        if (choices.is_array() && (choices.size() == 1 || key != std::string("allOf"))) {
            return std::all_of(choices.begin(), choices.end(),
                               [&](const document &choice) { return collect_strings(choice, root, steps, found); });
        }
    }
    return text_at(*schema, "type") == "null";
}

} // namespace

document loosened_parameters(const document &schema, detail kept) {
    const document root = with_every_parameter(schema);
    return loosening{root, kept}.of(root, 0);
}

document loosened_format(const document &schema, detail kept) {
    const document result = loosening{schema, kept}.of(schema, 0);
    // Upstream takes an empty schema for no format at all.
    return result.empty() ? document{{"type", "object"}} : result;
}

std::map<std::string, std::vector<std::string>> listed_strings(const document &parameters) {
    const document root = with_every_parameter(parameters);
    const document &properties = member(root, "properties");
    std::map<std::string, std::vector<std::string>> listed;
    for (auto at = properties.begin(); properties.is_object() && at != properties.end(); ++at) {
        std::vector<std::string> values;
        if (int steps = 1000; collect_strings(*at, root, steps, values) && !values.empty()) {
            listed[at.key()] = std::move(values);
        }
    }
    return listed;
}

} // namespace ambient::api
