// Reduces a JSON schema to what upstream can turn into a grammar. A schema that needs no change comes back equal.
#pragma once

#include "ambient/api/document.h"

#include <map>
#include <vector>

namespace ambient::api {

// How much of a schema is kept. Each level also keeps what those after it do.
enum class detail {
    bounds, // patterns, formats, lengths and ranges
    shapes, // types, members and listed values at every depth
    names,  // the outermost members, and which are required
};

document loosened_parameters(const document &schema, detail kept);
document loosened_format(const document &schema, detail kept);

// The parameters whose strings must come from a list, each with its list.
std::map<std::string, std::vector<std::string>> listed_strings(const document &parameters);

} // namespace ambient::api
