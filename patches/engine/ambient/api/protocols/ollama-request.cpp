#include "ambient/api/protocols/ollama.h"

#include "ambient/api/fields.h"
#include "ambient/api/limits.h"
#include "ambient/api/protocols/chat.h"

namespace ambient::api::ollama {
namespace {

parts read_content(const document &holder, const char *key) {
    parts content;
    for (const document &picture : optional_list(holder, "images")) {
        if (!picture.is_string()) {
            throw std::invalid_argument("each of 'images' must be a string in base64");
        }
        content.push_back({part::picture, picture});
    }
    content.push_back({part::text, optional_text(holder, key)});
    return content;
}

turn read_message(const document &message) {
    turn said = {required_text(message, "role"), read_content(message, "content"), optional_text(message, "thinking")};
    for (const document &call : optional_list(message, "tool_calls")) {
        said.calls.push_back(chat::read_call(call));
    }
    said.call_id = optional_text(message, "tool_call_id");
    said.name = optional_text(message, "tool_name");
    return said;
}

void read_prompt(const document &body, conversation &chat) {
    refuse_fields(body, {"suffix"}, "use /infill");
    refuse_fields(body, {"template", "context"}, "use /api/chat, or send a raw prompt");
    if (member(body, "raw") == true && !optional_text(body, "prompt").empty()) {
        refuse_fields(body, {"images", "system"}, "leave out raw");
        chat.settings["prompt"] = member(body, "prompt");
    } else if (!optional_text(body, "prompt").empty() || !optional_list(body, "images").empty()) {
        if (!optional_text(body, "system").empty()) {
            chat.turns.push_back({"system", {{part::text, text_at(body, "system")}}});
        }
        chat.turns.push_back({"user", read_content(body, "prompt")});
    }
}

// The samplers' options have llama-server's names. Those that say how to load a model mean nothing to it.
document settings_of(const document &body) {
    const document &options = member(body, "options");
    if (!options.is_null() && !options.is_object()) {
        throw std::invalid_argument("'options' must be an object");
    }
    const std::string text = options.is_null() ? "{}" : to_text(options);
    check_limits(text);
    document settings = parse_request(text);
    for (const auto &[key, value] : body.items()) {
        if (!is_one_of(key, {"messages", "tools", "options", "prompt", "system", "images", "format"})) {
            settings[key] = value;
        }
    }
    settings.erase("prompt");
    if (const std::optional<int> limit = count_at(settings, "num_predict"); limit > 0) {
        settings["max_tokens"] = *limit;
    }
    settings.erase("top_logprobs");
    if (const document &format = member(body, "format"); !format.is_null() && format != "") {
        if (format != "json" && !format.is_object()) {
            throw std::invalid_argument("'format' must be \"json\" or a JSON schema");
        }
        settings["json_schema"] = format.is_object() ? format : document{{"type", "object"}};
    }
    settings.emplace("stream", true);
    settings["stream_options"] = {{"include_usage", true}};
    return settings;
}

} // namespace

conversation read(const document &body, route by) {
    refuse_fields(body, {"logprobs"}, "ask for a chat completion");
    conversation chat;
    chat.settings = settings_of(body);
    require_one_choice(chat.settings);
    if (by == route::generate) {
        read_prompt(body, chat);
    } else {
        for (const document &message : optional_list(body, "messages")) {
            chat.turns.push_back(read_message(message));
        }
        chat::read_tools(body, chat);
    }
    if (member(body, "think").is_boolean()) {
        chat.thinks = member(body, "think") == true;
    } else {
        chat.ask_for_effort(optional_text(body, "think"));
    }
    return chat;
}

} // namespace ambient::api::ollama
