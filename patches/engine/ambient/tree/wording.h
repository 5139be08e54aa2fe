// Upstream's wording, as hooks/02-wording.hook found it in this tree.
#pragma once

#include "ambient/tree/traits.h"

namespace ambient::wording {

// Part of the one error in a request's handler that is not the request's fault.
constexpr const char *unparsed_reply = AMBIENT_TREE_ERROR_OF_REPLY;

// What stands before the words with which a chat template refuses a conversation.
constexpr const char *template_refusal = AMBIENT_TREE_ERROR_OF_TEMPLATE " ";

} // namespace ambient::wording
