#include "ambient/api/errors.h"

#include "ambient/api/door.h"
#include "ambient/api/fields.h"
#include "ambient/core/switches.h"
#include "common.h"

namespace ambient::api {
namespace {

bool is_context_full(const document &error) { return text_at(error, "type") == "exceed_context_size_error"; }

} // namespace

// The chat page reads the sizes that upstream adds when the context is full.
document openai_error(const document &error) {
    document changed = error;
    changed["code"] = changed["param"] = nullptr;
    if (is_context_full(error)) {
        changed["code"] = "context_length_exceeded";
    } else if (string_starts_with(text_at(error, "message"), previous_response_gone)) {
        changed.update({{"code", "previous_response_not_found"}, {"param", "previous_response_id"}});
    }
    return {{"error", changed}};
}

document anthropic_error(const document &error) {
    const int status = count_at(error, "code").value_or(500);
    const char *type = status == 401   ? "authentication_error"
                       : status == 403 ? "permission_error"
                       : status == 404 ? "not_found_error"
                       : status == 429 ? "rate_limit_error"
                       : status == 503 ? "overloaded_error"
                       : status >= 500 ? "api_error"
                                       : "invalid_request_error";
    // Agents know by these words that they must compact their conversation.
    const std::string message = is_context_full(error)
                                    ? "prompt is too long: " + to_text(member(error, "n_prompt_tokens")) +
                                          " tokens > " + to_text(member(error, "n_ctx")) + " maximum"
                                    : text_at(error, "message");
    return {{"type", "error"}, {"error", {{"type", type}, {"message", message}}}};
}

document ollama_error(const document &error) { return {{"error", text_at(error, "message")}}; }

std::string error_body(int status, const std::string &message) {
    const char *type = status == 403   ? "permission_error"
                       : status == 429 ? "rate_limit_error"
                       : status >= 500 ? "server_error"
                                       : "invalid_request_error";
    return to_text({{"error", {{"code", status}, {"message", message}, {"type", type}}}});
}

std::string error_for_route(const std::string &path, const std::string &body) {
    const auto has = [&](const char *folder) { return path.find(folder) != path.npos; };
    document error = member(document::parse(body, nullptr, false), "error");
    if (!enabled(feature::api) || !error.is_object()) {
        return body;
    }
    // Upstream words every 404 itself.
    if (member(error, "code") == 404 && has("/responses/")) {
        error["message"] = "no stored response has this id; the server forgets the oldest, and all when it stops";
    }
    if (has("/v1/messages")) {
        return to_text(anthropic_error(error));
    }
    if (has("/v1/") || has("/chat/completions") || has("/responses")) {
        return to_text(openai_error(error));
    }
    return has("/api/") ? to_text(ollama_error(error)) : body;
}

} // namespace ambient::api
