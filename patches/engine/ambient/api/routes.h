// Wraps the handlers of chat completions, responses and messages, and adds GET /v1/models/NAME.
#pragma once

struct common_params;
struct server_http_context;
struct server_routes;

namespace ambient::api {

// Before the routes are registered. A router gets only the door, because each of its children does the rest.
void adapt_routes(server_routes &routes, const server_http_context &http, common_params &params, bool is_router);

} // namespace ambient::api
