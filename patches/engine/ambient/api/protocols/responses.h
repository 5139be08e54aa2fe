// OpenAI's responses.
#pragma once

#include "ambient/api/conversation.h"
#include "ambient/api/protocols/response-store.h"
#include "ambient/api/reply.h"

#include <functional>

namespace ambient::api::responses {

// Makes `input` the list of all the conversation's items, with those that it only refers to taken from the store.
void recall(document &body, response_store &store);
// Stores a response with that list, and each of its own items.
void remember(const document &response, const document &input, response_store &store);
// Null if the id has gone.
document stored(const std::string &id, response_store &store);
void forget(const document &response, response_store &store);

// Of a request that has been recalled.
conversation read(const document &body);

using token_counter = std::function<int(const std::string &)>;

std::unique_ptr<reply_writer> writer(document request, std::vector<tool> tools, response_store &store,
                                     token_counter count_tokens);

} // namespace ambient::api::responses
