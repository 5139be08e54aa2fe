// Anthropic's messages.
#pragma once

#include "ambient/api/conversation.h"
#include "ambient/api/reply.h"

namespace ambient::api::messages {

conversation read(document body);

std::unique_ptr<reply_writer> writer();

} // namespace ambient::api::messages
