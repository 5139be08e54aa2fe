// Gives an error the form that the clients of its route expect.
#pragma once

#include "ambient/api/document.h"

namespace ambient::api {

// Each takes the `error` of llama-server, whose `code` is an HTTP status.
document openai_error(const document &error);
document anthropic_error(const document &error);
document ollama_error(const document &error);

// Starts the message for a stored id that has gone, by which OpenAI's form gets its code.
inline constexpr const char *previous_response_gone = "previous_response_id is not found";

} // namespace ambient::api
