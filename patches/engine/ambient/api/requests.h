// Rewrites a request into what upstream's handler of the same API understands.
#pragma once

#include "ambient/api/document.h"

namespace ambient::api {

// The server's defaults, in tokens. Negative is no limit.
struct allowances {
    int thinking;
    int output;
};

// Throws std::invalid_argument unless the text is a JSON object. Its limits have been checked.
document parse_request(const std::string &text);

std::string normalised_chat(const std::string &text, const allowances &defaults);
void normalise_completion(document &body, const allowances &defaults);
void normalise_responses(document &body, const allowances &defaults);
void normalise_messages(document &body, const allowances &defaults);

} // namespace ambient::api
