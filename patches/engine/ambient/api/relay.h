// Hands a rewritten request to one of upstream's handlers, and its reply to the client.
#pragma once

#include "ambient/api/completion.h"
#include "ambient/api/reply.h"
#include "server-http.h"

namespace ambient::api {

using handler = server_http_context::handler_t;

server_http_req with_body(const server_http_req &request, std::string body);

// Without a writer, the reply is upstream's own.
server_http_res_ptr relay(const handler &upstream, const server_http_req &request, completion_request rewritten,
                          std::unique_ptr<reply_writer> writer = nullptr);

// For a route that answers at once with JSON.
document answer_of(const handler &upstream, const server_http_req &request, std::string body = "");

server_http_res_ptr json_reply(const document &body);

} // namespace ambient::api
