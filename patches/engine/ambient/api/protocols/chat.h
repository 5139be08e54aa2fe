// OpenAI's chat completions. Their replies are upstream's own.
#pragma once

#include "ambient/api/conversation.h"

namespace ambient::api::chat {

conversation read(document body);

// Ollama writes its tools and past calls in the same way.
void read_tools(const document &body, conversation &into);
past_call read_call(const document &call);

} // namespace ambient::api::chat
