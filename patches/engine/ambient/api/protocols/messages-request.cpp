#include "ambient/api/protocols/messages.h"

#include "ambient/api/fields.h"
#include "common.h"

#include <algorithm>

namespace ambient::api::messages {
namespace {

void read_content(const document &holder, const char *key, conversation &chat, parts &into);

// Null for a tool that only Anthropic has.
tool *read_tool(const document &given, conversation &chat) {
    const std::string type = optional_text(given, "type");
    if (!type.empty() && type != "custom" && !given.contains("input_schema")) {
        chat.foreign_tools.push_back(type);
        return nullptr;
    }
    tool offered = function_from(given, "input_schema");
    if (!optional_list(given, "input_examples").empty()) {
        offered.description += "\nExamples of its input: " + to_text(member(given, "input_examples"));
    }
    return &chat.offer(std::move(offered));
}

part read_source(const document &source, const std::string &title, bool is_picture) {
    const std::string &type = required_text(source, "type");
    if (type == "base64") {
        const std::string url =
            "data:" + required_text(source, "media_type") + ";base64," + required_text(source, "data");
        return is_picture ? part{part::picture, url} : file_part(title, url);
    }
    if (type == "url" && is_picture) {
        return {part::picture, required_text(source, "url")};
    }
    if (type == "url" || type == "file") {
        return file_part(title.empty() ? text_at(source, "url") : title, "");
    }
    if (type == "text" && !is_picture) {
        return {part::text, required_text(source, "data")};
    }
    throw unknown_type("a source", type);
}

void read_document(const document &block, conversation &chat, parts &into) {
    for (const char *label : {"title", "source", "context"}) {
        if (!text_at(block, label).empty()) {
            into.push_back({part::text, "Document's " + std::string(label) + ": " + text_at(block, label)});
        }
    }
    const document &source = unwrapped(block, "source");
    if (source.contains("content")) {
        read_content(source, "content", chat, into);
    } else {
        into.push_back(read_source(source, text_at(block, "title"), false));
    }
}

void read_tool_change(const document &block, conversation &chat, parts &into) {
    const document &changed = member(block, "tool");
    std::string name = text_at(changed, "name");
    if (text_at(block, "type") == "tool_removal") {
        return into.push_back(chat.withdraw(name));
    }
    if (member(changed, "definition").is_object()) {
        document definition = member(changed, "definition");
        definition["defer_loading"] = true;
        name = read_tool(definition, chat) ? text_at(definition, "name") : text_at(definition, "type");
    }
    into.push_back(chat.load(name));
}

// A block that may stand in any message, or in a tool's result.
void read_block(const document &block, conversation &chat, parts &into) {
    const std::string &type = required_text(block, "type");
    if (type == "text") {
        into.push_back({part::text, required_text(block, "text")});
    } else if (type == "image") {
        into.push_back(read_source(member(block, "source"), "", true));
    } else if (type == "document" || type == "search_result") {
        read_document(block, chat, into);
    } else if (type == "tool_reference") {
        into.push_back(chat.load(required_text(block, "tool_name")));
    } else if (type == "tool_addition" || type == "tool_removal") {
        read_tool_change(block, chat, into);
    } else if (type == "compaction" && !text_at(block, "content").empty()) {
        into.push_back({part::text, text_at(block, "content") + "\n"});
    } else if (is_one_of(type, {"redacted_thinking", "container_upload", "compaction"})) {
        into.push_back({part::unseen, "a " + type + " block"});
    } else if (string_ends_with(type, "_tool_use") || string_ends_with(type, "_tool_result") ||
               is_one_of(type, {"browser_state", "mcp_tool_listing", "fallback"})) {
        into.push_back({part::text, "\n" + record_part(block).value + "\n"});
    } else {
        throw unknown_type("a content block", type);
    }
}

void read_content(const document &holder, const char *key, conversation &chat, parts &into) {
    if (member(holder, key).is_string()) {
        return into.push_back({part::text, text_at(holder, key)});
    }
    for (const document &block : optional_list(holder, key)) {
        read_block(block, chat, into);
    }
}

turn read_result(const document &block, conversation &chat) {
    turn result = {"tool"};
    result.call_id = required_text(block, "tool_use_id");
    if (member(block, "is_error") == true) {
        result.content.push_back({part::text, "[The tool failed.]"});
    }
    read_content(block, "content", chat, result.content);
    return result;
}

// The results in a message come first, since nothing may stand between calls and their answers.
void read_message(const document &message, conversation &chat) {
    turn said = {required_text(message, "role")};
    if (!member(message, "content").is_array()) {
        said.content.push_back({part::text, optional_text(message, "content")});
        return chat.turns.push_back(std::move(said));
    }
    for (const document &block : member(message, "content")) {
        const std::string &type = required_text(block, "type");
        if (type == "tool_result") {
            chat.turns.push_back(read_result(block, chat));
        } else if (type == "tool_use") {
            said.calls.push_back(
                {required_text(block, "id"), required_text(block, "name"), arguments_text(member(block, "input"))});
        } else if (type == "thinking") {
            said.thought += required_text(block, "thinking");
        } else {
            read_block(block, chat, said.content);
        }
    }
    if (said.role != "assistant" && (!said.calls.empty() || !said.thought.empty())) {
        throw std::invalid_argument("only the assistant's messages may have tool_use or thinking blocks");
    }
    if (!said.content.empty() || !said.calls.empty() || !said.thought.empty()) {
        chat.turns.push_back(std::move(said));
    }
}

// Claude Code opens its instructions with a line for Anthropic's accounts, which differs between sessions.
void read_instructions(const document &body, conversation &chat) {
    turn instructions = {"system"};
    read_content(body, "system", chat, instructions.content);
    for (part &each : instructions.content) {
        if (string_starts_with(each.value, "x-anthropic-billing-header:")) {
            each.value.erase(0, each.value.find('\n'));
        }
    }
    if (!instructions.content.empty()) {
        chat.turns.push_back(std::move(instructions));
    }
}

void read_tool_choice(const document &choice, conversation &chat) {
    if (choice.is_null()) {
        return;
    }
    const std::string &type = required_text(choice, "type");
    if (!is_one_of(type, {"auto", "none", "any", "tool"})) {
        throw unknown_type("a tool_choice", type);
    }
    chat.settings["tool_choice"] = type == "any" || type == "tool" ? "required" : type;
    if (type == "tool") {
        chat.chosen_tools.push_back(required_text(choice, "name"));
    }
    if (type == "tool" || member(choice, "disable_parallel_tool_use") == true) {
        chat.settings["parallel_tool_calls"] = false;
    }
}

// An effort alone starts no thought, but the template hears it if something else does.
void read_thinking(const document &body, conversation &chat) {
    const std::string type = optional_text(member(body, "thinking"), "type");
    const std::string effort = optional_text(member(body, "output_config"), "effort");
    chat.effort = effort == "none" ? "" : effort;
    if (!type.empty()) {
        chat.thinks = type != "disabled";
        chat.thinking_budget = count_at(member(body, "thinking"), "budget_tokens");
        // Adaptive thinking is high unless the request says otherwise.
        chat.effort = *chat.thinks && chat.effort.empty() && !chat.thinking_budget ? "high" : chat.effort;
    }
}

} // namespace

conversation read(document body) {
    refuse_fields(body, {"mcp_servers", "container", "compaction"}, "only Anthropic's own servers have that");
    refuse_fields(body, {"thread"}, "send the whole conversation in messages");
    require_one_choice(body);
    conversation chat;
    for (const document &each : optional_list(body, "tools")) {
        read_tool(each, chat);
    }
    // Claude Code asks for a web search in a request of its own, and would take any reply for the results.
    if (chat.tools.empty() && !chat.foreign_tools.empty()) {
        throw unknown_type("a tool", chat.foreign_tools[0]);
    }
    // The search that would find deferred tools is not here, so the model is shown them all.
    if (std::any_of(chat.foreign_tools.begin(), chat.foreign_tools.end(),
                    [](const std::string &type) { return string_starts_with(type, "tool_search"); })) {
        std::for_each(chat.tools.begin(), chat.tools.end(), [](tool &each) { each.shown = tool::listed; });
    }
    read_instructions(body, chat);
    for (const document &message : required_list(body, "messages")) {
        read_message(message, chat);
    }
    read_thinking(body, chat);
    for (const char *key : {"messages", "system", "tools", "thinking"}) {
        body.erase(key);
    }
    // The first chunk then has the prompt's size, and the last one the usage.
    body.update({{"return_progress", true}, {"stream_options", {{"include_usage", true}}}});
    if (!optional_list(body, "stop_sequences").empty()) {
        // Only a verbose reply names the string that stopped it.
        body.update({{"stop", take(body, "stop_sequences")}, {"verbose", true}});
        body["response_fields"] = document::array({"stopping_word"});
    }
    const document choice = take(body, "tool_choice");
    chat.settings = std::move(body);
    read_tool_choice(choice, chat);
    return chat;
}

} // namespace ambient::api::messages
