// What every route's handler is wrapped in.
#pragma once

#include "server-http.h"

namespace ambient::api {

// Holds the request to the limits first. Throws std::invalid_argument, which upstream answers with 400, for whatever is
// the request's fault. Upstream answers most such faults with 500, which makes clients send the same request again.
// A generating request leaves a record, however it ends.
server_http_res_ptr screened(const server_http_context::handler_t &handler, const server_http_req &request);

} // namespace ambient::api
