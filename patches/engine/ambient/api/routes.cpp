#include "ambient/api/routes.h"

#include "ambient/api/door.h"
#include "ambient/api/prompt.h"
#include "ambient/api/replies.h"
#include "ambient/api/requests.h"
#include "ambient/core/switches.h"
#include "ambient/text/marks.h"
#include "server-chat.h"
#include "server-context.h"
#include "server-http.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace ambient::api {
namespace {

using handler = server_http_context::handler_t;
using normaliser = void (*)(document &, const allowances &);

// Upstream's answer to a rewritten request. It keeps that request alive, because a stream refers to it.
class relayed_reply : public server_http_res {
  public:
    relayed_reply(const handler &upstream, const server_http_req &original, std::string body,
                  std::unique_ptr<reply_editor> reply_edits)
        : request(original), editor(std::move(reply_edits)) {
        request.body = std::move(body);
        inner = upstream(request);
        content_type = inner->content_type;
        status = inner->status;
        headers = inner->headers;
        if (inner->is_stream()) {
            next = [this](std::string &chunk) {
                const bool has_more = inner->next(chunk);
                if (editor) {
                    chunk = edited_events(chunk);
                }
                return has_more;
            };
        } else if (editor && status == 200 && !inner->data.empty()) {
            data = to_text(editor->whole(document::parse(inner->data)));
        } else {
            data = inner->data;
        }
    }

    void on_complete() override { inner->on_complete(); }

  private:
    server_http_req request;
    std::unique_ptr<reply_editor> editor;
    server_http_res_ptr inner;

    // A chunk holds whole events, or a comment that keeps the connection open.
    std::string edited_events(const std::string &chunk) {
        std::istringstream lines(chunk);
        std::string events;
        for (std::string line; std::getline(lines, line);) {
            if (line.rfind("data: {", 0) == 0) {
                events += editor->event(document::parse(line.substr(line.find('{'))));
            } else if (line.rfind(':', 0) == 0) {
                events += line + "\n\n";
            }
        }
        return events;
    }
};

server_http_res_ptr relay(const handler &upstream, const server_http_req &request, std::string body,
                          std::unique_ptr<reply_editor> editor = nullptr) {
    return std::make_unique<relayed_reply>(upstream, request, std::move(body), std::move(editor));
}

std::string normalised(document body, normaliser normalise, const allowances &defaults) {
    normalise(body, defaults);
    return to_text(body);
}

// Upstream's JSON type differs between the trees, so this uses only what its own handler does.
std::string as_chat_completion(const std::string &responses_request) {
    return server_chat_convert_responses_to_chatcmpl(::json::parse(responses_request)).dump();
}

// Upstream's refusal of too many choices gives the limit, but not where it comes from.
handler naming_slots(handler upstream) {
    return [upstream](const server_http_req &request) {
        server_http_res_ptr reply = upstream(request);
        if (reply->status == 400 && (reply->data.find("Field 'n'") != std::string::npos ||
                                     reply->data.find("Field 'n_cmpl'") != std::string::npos)) {
            document body = document::parse(reply->data);
            body["error"]["message"] = text_at(body["error"], "message") +
                                       ". Each choice needs a slot; raise `slots` in the profile, or ask for fewer";
            reply->data = to_text(body);
        }
        return reply;
    };
}

document served_model(const handler &list_models, const server_http_req &request) {
    return document::parse(list_models(request)->data).at("data").at(0);
}

server_http_res_ptr model_by_name(const handler &list_models, const server_http_req &request) {
    static const std::string folder = "/v1/models/";
    const std::string name = request.path.substr(request.path.find(folder) + folder.size());
    const document model = served_model(list_models, request);
    const document &aliases = member(model, "aliases");
    auto reply = std::make_unique<server_http_res>();
    if (text_at(model, "id") == name || std::count(aliases.begin(), aliases.end(), document(name)) > 0) {
        reply->data = to_text(model);
    } else {
        reply->status = 404;
    }
    return reply;
}

// Any client may ask for the slots, so of a request's settings they show only the strings that the server chose.
std::string without_text(const std::string &listing) {
    document slots = document::parse(listing);
    for (document &slot : slots) {
        const document given = member(slot, "params");
        for (const auto &[name, value] : given.items()) {
            if (value.is_string() && name != "chat_format" && name != "reasoning_format" &&
                name != "speculative.types") {
                slot["params"].erase(name);
            }
        }
    }
    return to_text(slots);
}

template <typename Edit> void edit_replies(handler &route, Edit edit) {
    route = [=, upstream = route](const server_http_req &request) {
        server_http_res_ptr reply = upstream(request);
        if (reply->status == 200 && !reply->data.empty()) {
            reply->data = edit(reply->data);
        }
        return reply;
    };
}

} // namespace

void adapt_routes(server_routes &routes, const server_http_context &http, common_params &params, bool is_router) {
    open_door(params);
    if (is_router) {
        return;
    }
    edit_replies(routes.get_slots, without_text);
    edit_replies(routes.post_apply_template, without_marks);
    if (!enabled(feature::api)) {
        return;
    }
    const allowances defaults{params.sampling.reasoning_budget_tokens, params.n_predict};
    const handler chat = routes.post_chat_completions, list_models = routes.get_models;

    routes.post_responses_oai = [=](const server_http_req &request) {
        document body = parse_request(request.body);
        auto editor = responses_editor(body);
        body["stream_options"] = {{"include_usage", true}};
        const std::string text = as_chat_completion(normalised(std::move(body), normalise_responses, defaults));
        return relay(chat, request, text, std::move(editor));
    };
    routes.post_anthropic_messages = [=, messages = routes.post_anthropic_messages](const server_http_req &request) {
        return relay(messages, request, normalised(parse_request(request.body), normalise_messages, defaults),
                     messages_editor(text_at(served_model(list_models, request), "id")));
    };
    for (handler *route :
         {&routes.post_chat_completions, &routes.post_chat_completions_tok, &routes.post_apply_template}) {
        *route = [=, upstream = *route](const server_http_req &request) {
            return relay(upstream, request, normalised_chat(request.body, defaults));
        };
    }
    const auto normalise_before = [&](handler &route, normaliser normalise) {
        route = [=, upstream = route](const server_http_req &request) {
            return relay(upstream, request, normalised(parse_request(request.body), normalise, defaults));
        };
    };
    for (handler *route : {&routes.post_completions, &routes.post_completions_oai, &routes.post_infill}) {
        normalise_before(*route, normalise_completion);
    }
    normalise_before(routes.post_responses_tok_oai, normalise_responses);
    normalise_before(routes.post_anthropic_count_tokens, normalise_messages);
    for (handler *route : {&routes.post_chat_completions, &routes.post_completions, &routes.post_completions_oai}) {
        *route = naming_slots(*route);
    }
    // A regular expression, since a model's name may hold a slash.
    http.get("/v1/models/.{1,512}",
             [=](const server_http_req &request) { return model_by_name(list_models, request); });
}

} // namespace ambient::api
