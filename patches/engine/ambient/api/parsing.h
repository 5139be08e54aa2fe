// Turns the text of a reply into a message.
#pragma once

#include "ambient/tree/replies.h"

namespace ambient::api {

// Has the reply read by the demand that is its grammar.
void read_by_demand(common_chat_params &params);

// In place of upstream's parser, to which it leaves every other reply once that is UTF-8.
common_chat_msg parse_reply(const reply_text &reply, bool is_growing, const common_chat_parser_params &params);

} // namespace ambient::api
