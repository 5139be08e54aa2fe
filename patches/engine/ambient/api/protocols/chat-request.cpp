#include "ambient/api/protocols/chat.h"

#include "ambient/api/fields.h"

namespace ambient::api::chat {
namespace {

part read_part(const document &given) {
    const std::string &type = required_text(given, "type");
    const document &inside = member(given, type.c_str());
    if (type == "text" || type == "refusal") {
        return {part::text, required_text(given, type.c_str())};
    }
    if (type == "image_url") {
        return {part::picture, inside.is_string() ? inside.get<std::string>() : required_text(inside, "url")};
    }
    if (type == "input_audio" || type == "input_video") {
        return {type == "input_audio" ? part::audio : part::video,
                required_text(inside, inside.contains("url") ? "url" : "data")};
    }
    if (type == "file") {
        return file_part(text_at(inside, "filename"), text_at(inside, "file_data"));
    }
    throw unknown_type("a content part", type);
}

turn read_message(const document &message) {
    turn said = {required_text(message, "role")};
    // Before there were tools, a message held one call, and its result had a role of its own.
    said.role = said.role == "function" ? "tool" : said.role;
    if (member(message, "content").is_array()) {
        for (const document &each : member(message, "content")) {
            said.content.push_back(read_part(each));
        }
    } else if (said.role == "assistant" || message.contains("content")) {
        said.content.push_back({part::text, optional_text(message, "content") + optional_text(message, "refusal")});
    } else {
        throw std::invalid_argument("'content' is required in each message that is not the assistant's");
    }
    if (!member(message, "audio").is_null()) {
        said.content.push_back({part::unseen, "a spoken reply"});
    }
    said.thought = optional_text(message, "reasoning_content");
    // vLLM's and OpenRouter's clients have this name for it.
    said.thought = said.thought.empty() ? text_at(message, "reasoning") : said.thought;
    said.call_id = optional_text(message, "tool_call_id");
    said.name = optional_text(message, "name");
    for (const document &call : optional_list(message, "tool_calls")) {
        said.calls.push_back(read_call(call));
    }
    if (!member(message, "function_call").is_null()) {
        said.calls.push_back(read_call(member(message, "function_call")));
    }
    return said;
}

} // namespace

past_call read_call(const document &call) {
    const std::string id = optional_text(call, "id"), type = optional_text(call, "type");
    if (type == "custom") {
        const document &custom = member(call, "custom");
        return {id, required_text(custom, "name"), to_text({{"input", required_text(custom, "input")}})};
    }
    if (!type.empty() && type != "function") {
        throw unknown_type("a tool call", type);
    }
    const document &function = unwrapped(call, "function");
    return {id, required_text(function, "name"), arguments_text(member(function, "arguments"))};
}

void read_tools(const document &body, conversation &into) {
    for (const document &each : optional_list(body, "tools")) {
        if (const std::string type = optional_text(each, "type"); !type.empty() && type != "function") {
            throw unknown_type("a tool", type);
        }
        // Nothing in this protocol can load a tool later.
        into.offer(function_from(member(each, "function"))).shown = tool::listed;
    }
}

conversation read(document body) {
    refuse_fields(body, {"functions", "function_call"}, "use tools and tool_choice");
    refuse_fields(body, {"audio", "web_search_options", "moderation"}, "leave it out");
    conversation chat;
    for (const document &message : required_list(body, "messages")) {
        chat.turns.push_back(read_message(message));
    }
    read_tools(body, chat);
    chat.ask_for_effort(optional_text(body, "reasoning_effort"));
    body.erase("messages");
    body.erase("tools");
    chat.settings = std::move(body);
    choose_tools(chat);
    return chat;
}

} // namespace ambient::api::chat
