// How each tree names the rules in the grammar of a tool call.
#pragma once

#include "ambient/tree/traits.h"

namespace ambient {

// As `tool-0-arg-1`, where the others have `tool-NAME-arg-PARAMETER`.
constexpr bool numbers_tool_rules = AMBIENT_TREE_NUMBERS_TOOL_RULES;

} // namespace ambient
