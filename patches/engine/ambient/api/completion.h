// Writes a conversation as the chat completion that upstream's handler serves.
#pragma once

#include "ambient/api/conversation.h"

#include <functional>
#include <map>

namespace ambient::api {

struct abilities {
    // The server's defaults, in tokens. Negative is no limit.
    int thinking, output;
    // Whether a projector takes this medium.
    std::function<bool(part::kind)> perceives;
};

struct completion_request {
    std::string body;
    // For the reply. They tell the client what was not shown to the model, or is not enforced.
    std::map<std::string, std::string> headers;
};

completion_request as_chat_completion(const conversation &chat, const abilities &server);

// A request that has a bare prompt needs only its format moved to where upstream looks.
std::string as_plain_completion(document body);

} // namespace ambient::api
