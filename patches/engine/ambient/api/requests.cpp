#include "ambient/api/requests.h"

#include "ambient/api/effort.h"
#include "ambient/api/prompt.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace ambient::api {
namespace {

// Returns the text of the request's array of messages, if it has one.
std::string_view outline(std::string_view text) {
    std::string_view key, messages;
    size_t opened = 0;
    int depth = 0;
    for (size_t at = 0; at < text.size(); at++) {
        if (text[at] == '"') {
            const size_t start = at++;
            for (; at < text.size() && text[at] != '"'; at++) {
                at += text[at] == '\\';
            }
            key = depth == 1 ? text.substr(start, at + 1 - start) : key;
        } else if (text[at] == '{' || text[at] == '[') {
            opened = ++depth == 2 ? at : opened;
        } else if ((text[at] == '}' || text[at] == ']') && --depth == 1 && key == "\"messages\"") {
            messages = text.substr(opened, at + 1 - opened);
        }
    }
    return messages;
}

// Clients write null for what they leave unset.
void drop_nulls(document &object) {
    for (auto at = object.begin(); object.is_object() && at != object.end();) {
        at = at->is_null() ? object.erase(at) : std::next(at);
    }
}

template <typename Edit> void edit_each(document &object, const char *key, Edit edit) {
    if (member(object, key).is_array()) {
        std::for_each(object[key].begin(), object[key].end(), edit);
    }
}

std::optional<int> count_at(const document &object, const char *key) {
    const document &value = member(object, key);
    if (!value.is_number_unsigned()) {
        return std::nullopt;
    }
    return int(std::min<uint64_t>(value.get<uint64_t>(), INT_MAX));
}

document &demands_of(document &body) { return body["chat_template_kwargs"][demands_argument]; }

// A template argument that the request sets itself wins.
void switch_thinking(document &body, bool is_on) { body["chat_template_kwargs"].emplace("enable_thinking", is_on); }

// Newer trees refuse a request whose effort the template lacks. As a template argument, it becomes the nearest one.
std::string take_effort(document &holder, const char *key) {
    const std::string effort = text_at(holder, key);
    if (!effort.empty() && effort != "none") {
        holder.erase(key);
    }
    return effort;
}

// Returns the budget. Of the effort and the budget, one that the request leaves out follows from the other.
int match_effort_and_budget(document &body, std::string effort, std::optional<int> budget, int output,
                            const allowances &defaults) {
    if (effort.empty()) {
        effort = text_at(member(body, "chat_template_kwargs"), effort_argument);
    }
    if (effort.empty()) {
        demands_of(body)["effort"] = effort_of(budget.value_or(defaults.thinking));
        return budget.value_or(defaults.thinking);
    }
    body["chat_template_kwargs"][effort_argument] = effort;
    return budget.value_or(budget_of(effort, output, defaults.thinking));
}

// In the order of upstream's preference, and then ambient's field.
std::optional<int> stated_budget(const document &body) {
    for (const char *key : {"reasoning_budget_tokens", "thinking_budget_tokens"}) {
        if (const std::optional<int> budget = count_at(body, key)) {
            return budget;
        }
    }
    return count_at(member(body, "custom_params"), "thinking_budget");
}

void apply_effort(document &body, const std::string &effort, int output, const allowances &defaults) {
    if (!effort.empty()) {
        switch_thinking(body, effort != "none");
    }
    if (effort != "none") {
        const int budget = match_effort_and_budget(body, effort, stated_budget(body), output, defaults);
        body["reasoning_budget_tokens"] = budget;
    }
}

// Chat completions put inside an object what the other two APIs write beside its type.
const document &unwrapped(const document &value, const char *wrapper) {
    return member(value, wrapper).is_object() ? member(value, wrapper) : value;
}

std::string name_of(const document &tool) { return text_at(unwrapped(tool, "function"), "name"); }

// Upstream reads only the strings auto, none and required.
void choose_tools(document &body) {
    const document choice = member(body, "tool_choice");
    if (!choice.is_object()) {
        return;
    }
    const document &allowed = unwrapped(choice, "allowed_tools");
    if (member(allowed, "tools").is_array()) {
        for (const document &tool : member(allowed, "tools")) {
            demands_of(body)["tools"].push_back(name_of(tool));
        }
        body["tool_choice"] = text_at(allowed, "mode") == "required" ? "required" : "auto";
    } else if (!name_of(choice).empty()) {
        demands_of(body)["tools"].push_back(name_of(choice));
        body["tool_choice"] = "required";
        body["parallel_tool_calls"] = false;
    }
}

void note_strict_tools(document &body) {
    document names = document::array();
    for (const document &tool : member(body, "tools")) {
        if (member(unwrapped(tool, "function"), "strict") == true) {
            names.push_back(name_of(tool));
        }
    }
    demands_of(body)["strict"] = std::move(names);
}

// Upstream's own refusal would quote all the tools.
void require_functions(const document &tools) {
    for (const document &tool : tools) {
        const document &function = member(tool, "function"), &description = member(function, "description");
        if (!tools.is_array() || text_at(tool, "type") != "function" || text_at(function, "name").empty() ||
            !(description.is_null() || description.is_string())) {
            throw std::invalid_argument(
                "tools must be a list, and each must have the type \"function\" and a `function` "
                "whose name and description are strings");
        }
    }
}

// The schema of a format, as any of the APIs writes one. Null for plain text.
document schema_of(const document &format) {
    const std::string type = text_at(format, "type");
    if (format.is_null() || format == document::object() || type == "text") {
        return nullptr;
    }
    const document &wrapper = member(format, "json_schema");
    for (const document *holder : {&wrapper, &format}) {
        if (const document &schema = member(*holder, "schema"); !schema.is_null()) {
            return schema;
        }
    }
    // Some clients leave out the level that has the name.
    for (const char *keyword : {"type", "properties", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}) {
        if (wrapper.contains(keyword)) {
            return wrapper;
        }
    }
    if (type != "json_object") {
        throw std::invalid_argument("the format has no schema; write {\"type\": \"json_schema\", \"json_schema\": "
                                    "{\"schema\": ...}}, or give it the type \"json_object\" or \"text\"");
    }
    return {{"type", "object"}};
}

// Removes the format from wherever a client has put it, and returns its schema or null.
document take_format(document &body) {
    for (const char *field : {"guided_regex", "guided_choice", "guided_grammar", "structured_outputs"}) {
        if (body.contains(field)) {
            throw std::invalid_argument(std::string(field) + " is not supported; use response_format or grammar");
        }
    }
    // A schema that is given outright says more than "json_object" beside it.
    const document candidates[] = {member(body, "json_schema"),
                                   member(body, "guided_json"),
                                   schema_of(member(body, "response_format")),
                                   schema_of(member(body, "output_format")),
                                   schema_of(member(member(body, "output_config"), "format")),
                                   schema_of(member(member(body, "text"), "format"))};
    body.erase("json_schema");
    body.erase("response_format");
    for (const document &schema : candidates) {
        if (!schema.is_null() && !text_at(body, "grammar").empty()) {
            throw std::invalid_argument("a request cannot have both a format and a grammar; send one of them");
        }
        if (!schema.is_null()) {
            body.erase("grammar");
            return schema;
        }
    }
    return nullptr;
}

void note_demands(document &body) {
    document schema = take_format(body);
    demands_of(body)["schema"] = std::move(schema);
    note_strict_tools(body);
}

// Upstream wants a type on an assistant's message, and refuses a thought that has only a summary.
void mend_input(document &input) {
    document kept = document::array();
    for (document &item : input) {
        drop_nulls(item);
        if (text_at(item, "role") == "assistant") {
            item.emplace("type", "message");
        }
        if (text_at(item, "type") != "reasoning" || !member(item, "content").empty()) {
            kept.push_back(std::move(item));
        }
    }
    input = std::move(kept);
}

// Upstream would put a message's text before its tool results, between the calls and their answers.
void put_results_first(document &messages) {
    document parted = document::array();
    for (document &message : messages) {
        document results = document::array(), rest = document::array();
        edit_each(message, "content", [&](document &block) {
            (text_at(block, "type") == "tool_result" ? results : rest).push_back(block);
        });
        if (!results.empty() && !rest.empty()) {
            parted.push_back({{"role", "user"}, {"content", std::move(results)}});
            message["content"] = std::move(rest);
        }
        parted.push_back(std::move(message));
    }
    messages = std::move(parted);
}

// Upstream joins them with nothing in between.
void separate_blocks(document &blocks) {
    for (size_t at = 0; at + 1 < blocks.size(); at++) {
        if (member(blocks[at], "text").is_string()) {
            blocks[at]["text"] = text_at(blocks[at], "text") + "\n\n";
        }
    }
}

void choose_tools_for_messages(document &body) {
    const document choice = member(body, "tool_choice");
    const std::string type = text_at(choice, "type");
    if (type == "tool") {
        demands_of(body)["tools"].push_back(name_of(choice));
    }
    if (type == "none") {
        demands_of(body)["calls"] = "none";
    } else if (type == "tool" || member(choice, "disable_parallel_tool_use") == true) {
        demands_of(body)["calls"] = "one";
    }
}

void think_for_messages(document &body, const allowances &defaults) {
    const std::string effort = body.contains("output_config") ? take_effort(body["output_config"], "effort") : "";
    const std::string type = text_at(member(body, "thinking"), "type");
    const int output = count_at(body, "max_tokens").value_or(defaults.output);
    if (type.empty()) {
        // An effort alone starts no thought, but the template hears it if something else does.
        match_effort_and_budget(body, effort == "none" ? "" : effort, std::nullopt, output, defaults);
        return;
    }
    switch_thinking(body, type != "disabled");
    if (type != "disabled") {
        const std::optional<int> stated = count_at(body["thinking"], "budget_tokens");
        // Adaptive thinking is high unless the request says otherwise.
        const std::string asked = effort.empty() && !stated ? "high" : effort;
        const int budget = match_effort_and_budget(body, asked, stated, output, defaults);
        body["thinking"] = {{"type", "enabled"}, {"budget_tokens", budget}};
    }
}

} // namespace

document parse_request(const std::string &text) {
    document body;
    try {
        body = document::parse(text);
    } catch (const document::exception &error) {
        throw std::invalid_argument(std::string("the request is not JSON: ") + error.what());
    }
    if (!body.is_object()) {
        throw std::invalid_argument("the request must be a JSON object");
    }
    drop_nulls(body);
    if (body.contains("chat_template_kwargs") && !body["chat_template_kwargs"].is_object()) {
        throw std::invalid_argument("chat_template_kwargs must be an object");
    }
    if (body.contains("chat_template_kwargs")) {
        body["chat_template_kwargs"].erase(demands_argument);
    }
    edit_each(body, "tools", [](document &tool) { drop_nulls(tool.contains("function") ? tool["function"] : tool); });
    return body;
}

std::string normalised_chat(const std::string &text, const allowances &defaults) {
    // The messages are nearly all of ambient's request and need no change, so they pass as text.
    const std::string_view messages = outline(text);
    const size_t start = messages.empty() ? 0 : messages.data() - text.data();
    document body =
        parse_request(messages.empty() ? text : text.substr(0, start) + "null" + text.substr(start + messages.size()));
    const int output =
        count_at(body, "max_completion_tokens").value_or(count_at(body, "max_tokens").value_or(defaults.output));
    apply_effort(body, take_effort(body, "reasoning_effort"), output, defaults);
    require_functions(member(body, "tools"));
    choose_tools(body);
    note_demands(body);
    const std::string rest = to_text(body);
    return messages.empty() ? rest : "{\"messages\":" + std::string(messages) + "," + rest.substr(1);
}

void normalise_completion(document &body, const allowances &) {
    if (document schema = take_format(body); !schema.is_null()) {
        body["json_schema"] = std::move(schema);
    }
}

void normalise_responses(document &body, const allowances &defaults) {
    const int output = count_at(body, "max_output_tokens").value_or(defaults.output);
    apply_effort(body, body.contains("reasoning") ? take_effort(body["reasoning"], "effort") : "", output, defaults);
    choose_tools(body);
    note_demands(body);
    if (member(body, "input").is_array()) {
        mend_input(body["input"]);
    }
}

void normalise_messages(document &body, const allowances &defaults) {
    if (!member(body, "messages").is_array()) {
        throw std::invalid_argument("'messages' is required, and must be an array");
    }
    put_results_first(body["messages"]);
    if (member(body, "system").is_array()) {
        separate_blocks(body["system"]);
    }
    think_for_messages(body, defaults);
    choose_tools_for_messages(body);
    note_demands(body);
}

} // namespace ambient::api
