#include "ambient/api/protocols/responses.h"

#include "ambient/api/fields.h"
#include "common.h"

#include <algorithm>

namespace ambient::api::responses {
namespace {

constexpr const char *search_tool = "tool_search";

// Its one text is a function's only parameter. A grammar in Lark is shown to the model, and not enforced.
tool custom_from(const document &given) {
    tool offered = function_from(given);
    const document &format = member(given, "format");
    document input = {{"type", "string"}};
    if (text_at(format, "syntax") == "regex") {
        input["pattern"] = "^(?:" + required_text(format, "definition") + ")$";
    } else if (text_at(format, "type") == "grammar") {
        input["description"] = "It must follow this grammar:\n" + required_text(format, "definition");
        offered.has_unenforced_format = true;
    }
    offered.is = tool::custom;
    offered.parameters = {{"type", "object"}, {"properties", {{"input", input}}}, {"required", {"input"}}};
    return offered;
}

// Appends the tools that one entry of a list stands for.
void read_tool(const document &given, conversation &chat, std::vector<tool> &into) {
    const std::string &type = required_text(given, "type");
    if (type == "function") {
        into.push_back(function_from(given));
    } else if (type == "custom") {
        into.push_back(custom_from(given));
    } else if (type == search_tool && text_at(given, "execution") == "client") {
        document named = given;
        named["name"] = search_tool;
        into.emplace_back(function_from(named)).is = tool::search;
    } else if (type == "namespace") {
        // Each of its tools gets a copy of the name.
        constexpr size_t longest_name = 256;
        if (required_text(given, "name").size() > longest_name) {
            throw std::invalid_argument("a namespace's name has more than " + std::to_string(longest_name) +
                                        " bytes of text, which is the limit");
        }
        const size_t first = into.size();
        for (const document &inner : required_list(given, "tools")) {
            read_tool(inner, chat, into);
        }
        std::for_each(into.begin() + first, into.end(), [&](tool &each) { each.space = required_text(given, "name"); });
        // The template has no place for a group, so its first tool says what the group is for.
        if (first < into.size() && !optional_text(given, "description").empty()) {
            into[first].description = text_at(given, "description") + "\n" + into[first].description;
        }
    } else {
        chat.foreign_tools.push_back(type);
    }
}

std::vector<tool> tools_in(const document &holder, conversation &chat) {
    std::vector<tool> tools;
    for (const document &each : optional_list(holder, "tools")) {
        read_tool(each, chat, tools);
    }
    return tools;
}

parts load_tools(const document &item, conversation &chat) {
    parts lines;
    for (tool &each : tools_in(item, chat)) {
        each.shown = tool::deferred;
        lines.push_back(chat.load(chat.offer(std::move(each)).name()));
    }
    return lines.empty() ? parts{{part::text, "No tool was found."}} : lines;
}

part read_part(const document &given) {
    const std::string &type = required_text(given, "type");
    if (type == "input_text" || type == "output_text" || type == "refusal") {
        return {part::text, required_text(given, type == "refusal" ? "refusal" : "text")};
    }
    if (type == "input_image" && member(given, "file_id").is_null()) {
        return {part::picture, required_text(given, "image_url")};
    }
    if (type == "input_audio" && member(given, "file_id").is_null()) {
        const std::string &url = required_text(given, "audio_url");
        // Upstream takes sound as bare base64.
        return {part::audio, string_starts_with(url, "data:") ? url.substr(url.find(',') + 1) : url};
    }
    if (is_one_of(type, {"input_file", "input_image", "input_audio"})) {
        return file_part(text_at(given, given.contains("filename") ? "filename" : "file_url"),
                         text_at(given, "file_data"));
    }
    if (type.find("video") != type.npos) {
        return {part::unseen, "a video"};
    }
    throw unknown_type("a content part", type);
}

parts read_content(const document &item, const char *key) {
    if (member(item, key).is_string()) {
        return {{part::text, text_at(item, key)}};
    }
    parts content;
    for (const document &each : required_list(item, key)) {
        content.push_back(read_part(each));
    }
    return content;
}

// A summary stands in for a thought that the client has not kept.
void read_thought(const document &item, turn &into) {
    const document &pieces = optional_list(item, optional_list(item, "content").empty() ? "summary" : "content");
    for (const document &piece : pieces) {
        into.thought += (into.thought.empty() ? "" : "\n") + required_text(piece, "text");
    }
    if (pieces.empty() && !text_at(item, "encrypted_content").empty()) {
        into.content.push_back({part::unseen, "an encrypted thought"});
    }
}

past_call read_call(const document &item, const std::string &type) {
    if (type == "tool_search_call") {
        return {text_at(item, "call_id"), search_tool, arguments_text(member(item, "arguments"))};
    }
    return {required_text(item, "call_id"), qualified(optional_text(item, "namespace"), required_text(item, "name")),
            type == "function_call" ? arguments_text(member(item, "arguments"))
                                    : to_text({{"input", required_text(item, "input")}})};
}

void read_item(const document &item, conversation &chat) {
    const std::string type = member(item, "type").is_null() ? "message" : required_text(item, "type");
    if (type == "message" && required_text(item, "role") == "assistant") {
        const parts content = read_content(item, "content");
        parts &said = chat.models_turn().content;
        said.insert(said.end(), content.begin(), content.end());
    } else if (type == "message") {
        chat.turns.push_back({text_at(item, "role"), read_content(item, "content")});
    } else if (type == "reasoning") {
        read_thought(item, chat.models_turn());
    } else if (is_one_of(type, {"function_call", "custom_tool_call", "tool_search_call"})) {
        chat.models_turn().calls.push_back(read_call(item, type));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
        chat.turns.push_back({"tool", read_content(item, "output"), "", {}, text_at(item, "call_id")});
    } else if (type == "tool_search_output") {
        chat.turns.push_back({"tool", load_tools(item, chat), "", {}, text_at(item, "call_id")});
    } else if (type == "additional_tools") {
        chat.turns.push_back({"developer", load_tools(item, chat)});
    } else if (type == "compaction" || type == "image_generation_call") {
        chat.turns.push_back({"user", {{part::unseen, "an item of the type " + type}}});
    } else if (string_ends_with(type, "_call") || string_ends_with(type, "_output") ||
               string_starts_with(type, "mcp_") ||
               is_one_of(type, {"program", "reasoning_deadline", "current_time_reminder"})) {
        chat.turns.push_back({"user", {record_part(item)}});
    } else {
        throw unknown_type("an item", type);
    }
}

} // namespace

conversation read(const document &body) {
    refuse_fields(body, {"conversation"}, "use previous_response_id, or send the conversation's items in input");
    refuse_fields(body, {"prompt", "background", "moderation"}, "only OpenAI's own servers have that");
    const document &included = optional_list(body, "include");
    if (std::count(included.begin(), included.end(), "message.output_text.logprobs") > 0 ||
        count_at(body, "top_logprobs") > 0) {
        throw std::invalid_argument("logprobs are not supported in a response; ask for a chat completion");
    }
    require_one_choice(body);
    conversation chat;
    std::vector<tool> tools = tools_in(body, chat);
    // Where the search that would find deferred tools is not the client's, the model is shown them all.
    const bool lacks_search = std::count(chat.foreign_tools.begin(), chat.foreign_tools.end(), search_tool) > 0;
    for (tool &each : tools) {
        each.shown = lacks_search ? tool::listed : each.shown;
        chat.offer(std::move(each));
    }
    if (body.contains("instructions")) {
        chat.turns.push_back({"system", {{part::text, required_text(body, "instructions")}}});
    }
    for (const document &item : required_list(body, "input")) {
        read_item(item, chat);
    }
    chat.ask_for_effort(optional_text(member(body, "reasoning"), "effort"));
    for (const auto &[key, value] : body.items()) {
        if (!is_one_of(key, {"input", "instructions", "tools", "reasoning", "top_logprobs"})) {
            chat.settings[key] = value;
        }
    }
    if (body.contains("max_output_tokens")) {
        chat.settings["max_tokens"] = member(body, "max_output_tokens");
    }
    chat.settings["stream_options"] = {{"include_usage", true}};
    choose_tools(chat);
    return chat;
}

} // namespace ambient::api::responses
