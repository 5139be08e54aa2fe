// Puts the protocols' readers and writers around upstream's handler of chat completions, and adds their other routes.
#pragma once

struct common_params;
struct server_http_context;
struct server_routes;

namespace ambient::api {

// Before the routes are registered. A router gets only the door, because each of its children does the rest.
void adapt_routes(server_routes &routes, const server_http_context &http, common_params &params, bool is_router);

} // namespace ambient::api
