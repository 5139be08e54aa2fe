#include "ambient/api/conversation.h"

#include "ambient/api/fields.h"
#include "base64.hpp"
#include "common.h"

#include <algorithm>

namespace ambient::api {
namespace {

void hide_opaque(document &value) {
    const bool is_base64 = text_at(value, "type") == "base64";
    for (auto at = value.begin(); value.is_structured() && at != value.end(); ++at) {
        const std::string key = value.is_object() ? at.key() : "";
        const bool is_data_url = at->is_string() && string_starts_with(at->get_ref<const std::string &>(), "data:");
        if (string_starts_with(key, "encrypted_") || (is_base64 && key == "data") || is_data_url) {
            *at = "(cannot be shown)";
        }
        hide_opaque(*at);
    }
}

std::string chosen_name(conversation &chat, const document &choice) {
    const document &named = unwrapped(choice, "function");
    if (text_at(named, "name").empty()) {
        throw unknown_type("a tool_choice", text_at(choice, "type"));
    }
    const std::string name = qualified(text_at(named, "namespace"), text_at(named, "name"));
    // OpenAI's own choice has no field for the namespace.
    const auto spaced =
        std::find_if(chat.tools.begin(), chat.tools.end(), [&](const tool &each) { return each.own_name == name; });
    return chat.find_tool(name) || spaced == chat.tools.end() ? name : spaced->name();
}

} // namespace

std::string qualified(const std::string &space, const std::string &name) {
    return space + (space.empty() || string_ends_with(space, "__") ? "" : "__") + name;
}

tool &conversation::offer(tool offered) {
    // A request may hide tools in any number of namespaces and items.
    constexpr size_t most_tools = 1024;
    tool *known = find_tool(offered.name());
    if (!known && tools.size() == most_tools) {
        throw std::invalid_argument("tools has more than " + std::to_string(most_tools) + " items, which is the limit");
    }
    if (!known) {
        return tools.emplace_back(std::move(offered));
    }
    if (known->space != offered.space) {
        throw std::invalid_argument("two tools are both called " + to_text(offered.name()) + "; rename one");
    }
    return known->shown == tool::deferred ? *known = std::move(offered) : *known;
}

tool *conversation::find_tool(const std::string &name) {
    const auto found = std::find_if(tools.begin(), tools.end(), [&](const tool &each) {
        return string_ends_with(name, each.own_name) && each.name() == name;
    });
    return found == tools.end() ? nullptr : &*found;
}

part conversation::load(const std::string &name) {
    tool *found = find_tool(name);
    if (!found) {
        return {part::unseen, "the tool " + to_text(name)};
    }
    found->is_withdrawn = false;
    if (found->shown != tool::deferred) {
        return {part::text, "You can call the tool " + to_text(name) + "."};
    }
    found->shown = tool::loaded;
    return {part::text, "You can now call this tool: " + to_text(definition_of(*found))};
}

part conversation::withdraw(const std::string &name) {
    if (tool *found = find_tool(name)) {
        found->is_withdrawn = true;
    }
    return {part::text, "You can no longer call the tool " + to_text(name) + "."};
}

turn &conversation::models_turn() {
    return !turns.empty() && turns.back().role == "assistant" ? turns.back() : turns.emplace_back(turn{"assistant"});
}

void conversation::ask_for_effort(const std::string &wanted) {
    if (!wanted.empty()) {
        thinks = wanted != "none";
        effort = *thinks ? wanted : "";
    }
}

tool function_from(const document &definition, const char *schema_key) {
    if (text_at(definition, "name").empty()) {
        throw std::invalid_argument("each of the tools must have a name");
    }
    const document &schema = member(definition, schema_key);
    return {text_at(definition, "name"), optional_text(definition, "description"),
            schema.is_null() ? document::object() : schema, member(definition, "strict") == true,
            member(definition, "defer_loading") == true ? tool::deferred : tool::listed};
}

document definition_of(const tool &offered) {
    const document function = {
        {"name", offered.name()}, {"description", offered.description}, {"parameters", offered.parameters}};
    return {{"type", "function"}, {"function", function}};
}

void choose_tools(conversation &chat) {
    const document choice = member(chat.settings, "tool_choice");
    if (!choice.is_object()) {
        return;
    }
    const document &allowed = unwrapped(choice, "allowed_tools");
    if (member(allowed, "tools").is_array()) {
        for (const document &named : member(allowed, "tools")) {
            chat.chosen_tools.push_back(chosen_name(chat, named));
        }
        const char *mode = text_at(allowed, "mode") == "required" ? "required" : "auto";
        chat.settings["tool_choice"] = chat.chosen_tools.empty() ? "none" : mode;
    } else {
        chat.chosen_tools.push_back(chosen_name(chat, choice));
        chat.settings["tool_choice"] = "required";
        chat.settings["parallel_tool_calls"] = false;
    }
}

std::string arguments_text(const document &arguments) {
    const bool is_empty = arguments.is_null() || arguments == "";
    return is_empty ? "{}" : arguments.is_string() ? arguments.get<std::string>() : to_text(arguments);
}

part file_part(const std::string &name, const std::string &url) {
    const std::string words = name.empty() ? "a file" : "the file " + to_text(name);
    const size_t comma = url.find(',');
    const std::string head = string_starts_with(url, "data:") && comma != url.npos ? url.substr(0, comma) : "";
    const std::string media_type = head.substr(0, head.find(';'));
    if (string_starts_with(media_type, "data:image/")) {
        return {part::picture, url};
    }
    const bool is_text = string_starts_with(media_type, "data:text/") || string_ends_with(media_type, "json") ||
                         string_ends_with(media_type, "/xml") || string_ends_with(media_type, "yaml");
    if (!is_text || !string_ends_with(head, ";base64")) {
        return {part::unseen, words};
    }
    try {
        return {part::text, "This is " + words + ":\n" + base64::decode(url.substr(comma + 1))};
    } catch (const base64_error &) {
        throw std::invalid_argument("the data of " + words + " is not base64");
    }
}

part record_part(const document &item) {
    document shown = item;
    for (const char *changing : {"id", "cache_control"}) {
        shown.erase(changing);
    }
    hide_opaque(shown);
    return {part::text, to_text(shown)};
}

} // namespace ambient::api
