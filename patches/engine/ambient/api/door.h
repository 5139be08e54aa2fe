// Turns away other sites' pages, and bodies that are too large, before a request is read.
//
// A page may send a POST anywhere, and may have its own name lead to this machine. So a browser must come from the
// server's own page or from a listed origin, and must call the server by a name that a stranger cannot own.
#pragma once

#include "ambient/api/limits.h"

#include <string>
#include <vector>

struct common_params;

namespace ambient::api {

// A request's headers, each empty if it is absent.
struct visit {
    std::string host, origin, fetch_site, fetch_mode;
    bool is_get_with_language = false;
};

// Takes over upstream's list of origins, so that upstream's own CORS headers answer whoever is let in.
void open_door(common_params &params);

// Whether the list lets every page in, and no key is asked for.
bool is_wide_open(const common_params &params);

// Empty if the request may come in.
std::string refusal_of(const visit &headers);

// In llama-server's form.
std::string error_body(int status, const std::string &message);

// Such a body as the protocol of this route writes it.
std::string error_for_route(const std::string &path, const std::string &body);

// These are templates, so that the HTTP library is compiled only where it was before.
template <typename Request, typename Response> bool turns_away(const Request &request, Response &response) {
    const auto header = [&](const char *name) { return request.get_header_value(name); };
    const std::string refusal =
        refusal_of({header("Host"), header("Origin"), header("Sec-Fetch-Site"), header("Sec-Fetch-Mode"),
                    request.method == "GET" && request.has_header("Accept-Language")});
    if (!refusal.empty() || request.get_header_value_u64("Content-Length") > most_body_bytes) {
        response.status = refusal.empty() ? 413 : 403;
        response.set_content(error_body(response.status, refusal.empty() ? too_large() : refusal), "application/json");
        return true;
    }
    auto &headers = const_cast<Request &>(request).headers;
    // With this header, upstream would keep the reply for any client that knows the id, and go on after a hang-up.
    headers.erase("X-Conversation-Id");
    // curl sends JSON under this type, for which the library has a lower limit.
    if (header("Content-Type").rfind("application/x-www-form-urlencoded", 0) == 0) {
        headers.erase("Content-Type");
    }
    return false;
}

// Limits a body that comes in chunks, and words every error as its route's clients expect.
template <typename Server> void guard_server(Server &server) {
    server.set_payload_max_length(most_body_bytes);
    server.set_post_routing_handler([](const auto &request, auto &response) {
        const std::string &body = response.body;
        if (response.status == 413 || (response.status >= 400 && !body.empty())) {
            response.set_content(error_for_route(request.path, body.empty() ? error_body(413, too_large()) : body),
                                 "application/json; charset=utf-8");
            response.headers.erase("Content-Length");
            response.set_header("Content-Length", std::to_string(body.size()));
        }
    });
}

} // namespace ambient::api
