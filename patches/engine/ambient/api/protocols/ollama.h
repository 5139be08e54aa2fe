// Ollama's API.
#pragma once

#include "ambient/api/conversation.h"
#include "ambient/api/reply.h"

#include <ctime>

namespace ambient::api::ollama {

enum class route { chat, generate };

// A conversation with no turns only asks that the model be loaded, unless its settings have a raw `prompt`.
conversation read(const document &body, route by);

// Replies repeat the name by which the request called the model.
std::unique_ptr<reply_writer> writer(std::string model, route by);
document loaded_reply(const std::string &model, route by);

// From the first entry of /v1/models, and from /props.
document tags(const document &model, const document &properties);
document running(const document &model, const document &properties);
document shown(const document &model, const document &properties);
document version();

inline std::string timestamp(std::time_t time) {
    std::tm utc = {};
    char text[32];
    return {text, std::strftime(text, sizeof text, "%FT%TZ", gmtime_r(&time, &utc))};
}

} // namespace ambient::api::ollama
