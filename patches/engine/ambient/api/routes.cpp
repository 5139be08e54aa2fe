#include "ambient/api/routes.h"

#include "ambient/api/door.h"
#include "ambient/api/fields.h"
#include "ambient/api/protocols/chat.h"
#include "ambient/api/protocols/messages.h"
#include "ambient/api/protocols/ollama.h"
#include "ambient/api/protocols/responses.h"
#include "ambient/api/relay.h"
#include "ambient/api/screen.h"
#include "ambient/core/switches.h"
#include "ambient/text/marks.h"
#include "server-context.h"

#include <algorithm>

namespace ambient::api {
namespace {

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

// Upstream wraps only the routes that it registers itself.
handler guarded(handler route) {
    return [route](const server_http_req &request) {
        try {
            return screened(route, request);
        } catch (const std::exception &error) {
            auto reply = std::make_unique<server_http_res>();
            reply->status = dynamic_cast<const std::invalid_argument *>(&error) ? 400 : 500;
            reply->data = error_body(reply->status, error.what());
            return reply;
        }
    };
}

server_http_res_ptr found_or_404(const document &body) {
    server_http_res_ptr reply = json_reply(body);
    reply->status = body.is_null() ? 404 : 200;
    return reply;
}

// Both official libraries list models at this route, and each wants fields of its own.
std::string for_both_libraries(const std::string &text) {
    document listing = document::parse(text);
    document &model = listing["data"][0];
    model.update({{"type", "model"},
                  {"display_name", model["id"]},
                  {"created_at", ollama::timestamp(model.value("created", std::time_t(0)))},
                  {"lifecycle", "active"},
                  {"max_input_tokens", member(member(model, "meta"), "n_ctx")}});
    listing["has_more"] = false;
    return to_text(listing);
}

// Upstream's handlers as they were, and what the protocols keep between requests.
struct backend {
    handler complete_chat, complete_prompt, count_chat, tokenise, list_models, show_properties;
    int thinking, output;
    response_store store{};

    document model(const server_http_req &request) const { return answer_of(list_models, request).at("data").at(0); }

    completion_request written(const conversation &chat, const server_http_req &request) const {
        const auto perceives = [&](part::kind medium) {
            const char *name = medium == part::picture ? "vision" : medium == part::audio ? "audio" : "video";
            return member(member(answer_of(show_properties, request), "modalities"), name) == true;
        };
        return as_chat_completion(chat, {thinking, output, perceives});
    }

    document recalled(const server_http_req &request) {
        document body = parse_request(request.body);
        responses::recall(body, store);
        return body;
    }
};

using shared_backend = std::shared_ptr<backend>;

void serve_chat_completions(server_routes &routes, const server_http_context &http, const shared_backend &server) {
    for (handler *route :
         {&routes.post_chat_completions, &routes.post_chat_completions_tok, &routes.post_apply_template}) {
        *route = [=, upstream = *route](const server_http_req &request) {
            return relay(upstream, request, server->written(chat::read(parse_request(request.body)), request));
        };
    }
    for (handler *route : {&routes.post_completions, &routes.post_completions_oai, &routes.post_infill}) {
        *route = [upstream = *route](const server_http_req &request) {
            return relay(upstream, request, {as_plain_completion(parse_request(request.body)), {}});
        };
    }
    // A regular expression, since a model's name may hold a slash.
    http.get("/v1/models/.{1,512}", guarded([=](const server_http_req &request) {
                 constexpr std::string_view folder = "/v1/models/";
                 const document name = request.path.substr(request.path.find(folder) + folder.size());
                 const document model = server->model(request);
                 const document &aliases = member(model, "aliases");
                 const bool is_ours = member(model, "id") == name || std::count(aliases.begin(), aliases.end(), name);
                 return found_or_404(is_ours ? model : document());
             }));
}

void serve_responses(server_routes &routes, const server_http_context &http, const shared_backend &server) {
    routes.post_responses_oai = [=](const server_http_req &request) {
        document body = server->recalled(request);
        conversation chat = responses::read(body);
        completion_request rewritten = server->written(chat, request);
        const auto count_tokens = [server, bare = with_body(request, "")](const std::string &text) {
            return int(answer_of(server->tokenise, bare, to_text({{"content", text}})).at("tokens").size());
        };
        return relay(server->complete_chat, request, std::move(rewritten),
                     responses::writer(std::move(body), std::move(chat.tools), server->store, count_tokens));
    };
    routes.post_responses_tok_oai = [=](const server_http_req &request) {
        return relay(server->count_chat, request, server->written(responses::read(server->recalled(request)), request));
    };
    http.get("/v1/responses/:id", guarded([=](const server_http_req &request) {
                 return found_or_404(responses::stored(request.get_param("id"), server->store));
             }));
    http.del("/v1/responses/:id", guarded([=](const server_http_req &request) {
                 const document response = responses::stored(request.get_param("id"), server->store);
                 responses::forget(response, server->store);
                 const document receipt = {{"id", member(response, "id")}, {"object", "response"}, {"deleted", true}};
                 return found_or_404(response.is_null() ? response : receipt);
             }));
}

void serve_messages(server_routes &routes, const shared_backend &server) {
    const auto written = [=](const server_http_req &request) {
        return server->written(messages::read(parse_request(request.body)), request);
    };
    routes.post_anthropic_messages = [=](const server_http_req &request) {
        return relay(server->complete_chat, request, written(request), messages::writer());
    };
    routes.post_anthropic_count_tokens = [=](const server_http_req &request) {
        return relay(server->count_chat, request, written(request));
    };
}

handler ollama_replies(const shared_backend &server, ollama::route by) {
    return guarded([=](const server_http_req &request) {
        const document body = parse_request(request.body);
        const conversation chat = ollama::read(body, by);
        const std::string model = optional_text(body, "model");
        if (!chat.turns.empty()) {
            return relay(server->complete_chat, request, server->written(chat, request), ollama::writer(model, by));
        }
        if (chat.settings.contains("prompt")) {
            return relay(server->complete_prompt, request, {as_plain_completion(chat.settings), {}},
                         ollama::writer(model, by));
        }
        return json_reply(ollama::loaded_reply(model, by));
    });
}

void serve_ollama(const server_http_context &http, const shared_backend &server) {
    const auto describing = [=](document (*describe)(const document &, const document &)) {
        return guarded([=](const server_http_req &request) {
            return json_reply(describe(server->model(request), answer_of(server->show_properties, request)));
        });
    };
    http.post("/api/chat", ollama_replies(server, ollama::route::chat));
    http.post("/api/generate", ollama_replies(server, ollama::route::generate));
    http.post("/api/show", describing(ollama::shown));
    http.get("/api/tags", describing(ollama::tags));
    http.get("/api/ps", describing(ollama::running));
    http.get("/api/version", guarded([](const server_http_req &) { return json_reply(ollama::version()); }));
    const handler refuse = guarded([=](const server_http_req &request) -> server_http_res_ptr {
        throw std::invalid_argument(request.path + " is not supported; this server only answers with its one model, " +
                                    text_at(server->model(request), "id"));
    });
    http.post("/api/(pull|push|create|copy|embed|embeddings)", refuse);
    http.del("/api/delete", refuse);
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
    edit_replies(routes.get_models, for_both_libraries);
    for (handler *route : {&routes.post_chat_completions, &routes.post_completions, &routes.post_completions_oai}) {
        *route = naming_slots(*route);
    }
    const shared_backend server(new backend{routes.post_chat_completions, routes.post_completions_oai,
                                            routes.post_chat_completions_tok, routes.post_tokenize, routes.get_models,
                                            routes.get_props, params.sampling.reasoning_budget_tokens,
                                            params.n_predict});
    serve_chat_completions(routes, http, server);
    serve_responses(routes, http, server);
    serve_messages(routes, server);
    serve_ollama(http, server);
}

} // namespace ambient::api
