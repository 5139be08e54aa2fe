#include "ambient/api/completion.h"

#include "ambient/api/effort.h"
#include "ambient/api/fields.h"
#include "ambient/api/prompt.h"
#include "ambient/text/header-list.h"
#include "common.h"

#include <algorithm>
#include <set>

namespace ambient::api {
namespace {

// Upstream refuses a request with a picture that it cannot decode, and an agent would send that picture for ever.
bool is_decodable(std::string_view picture) {
    if (string_starts_with(picture, "http") || string_starts_with(picture, "file://")) {
        return true;
    }
    const std::string_view data =
        string_starts_with(picture, "data:") ? picture.substr(picture.find(',') + 1) : picture;
    // PNG, JPEG, GIF, BMP and the two binary kinds of PNM, as base64 spells their first bytes.
    const std::string_view signatures[] = {"iVBOR", "/9j/", "R0lGOD", "Qk", "UDU", "UDY"};
    return std::any_of(std::begin(signatures), std::end(signatures),
                       [&](auto it) { return string_starts_with(data, it); });
}

class message_writer {
  public:
    explicit message_writer(const abilities &server) : server(server) {}

    // The kinds of thing that the model was told it cannot see.
    std::set<std::string> unseen;

    document message(const turn &said) {
        document written = document::object();
        written["role"] = said.role;
        written["content"] = content(said);
        for (const auto &[key, text] :
             {std::pair{"reasoning_content", &said.thought}, {"tool_call_id", &said.call_id}, {"name", &said.name}}) {
            if (!text->empty()) {
                written[key] = *text;
            }
        }
        for (const auto &[id, name, arguments] : said.calls) {
            written["tool_calls"].push_back(
                {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
        }
        return written;
    }

  private:
    const abilities &server;
    std::map<part::kind, bool> perceived;

    document content(const turn &said) {
        document media = document::array();
        std::string text;
        for (const part &each : said.content) {
            if (const std::optional<std::string> line = as_text(each)) {
                // The model's own text may be cut anywhere, as around a citation.
                const bool is_own = said.role == "assistant" && each.is == part::text;
                const bool is_instruction = said.role == "system" || said.role == "developer";
                const bool follows_on = text.empty() || line->empty() || is_own;
                text += follows_on ? "" : is_instruction ? "\n\n" : text.back() == '\n' ? "" : "\n";
                text += *line;
            } else {
                media.push_back({{"type", "text"}, {"text", std::exchange(text, "")}});
                const char *type = each.is == part::picture ? "image_url"
                                   : each.is == part::audio ? "input_audio"
                                                            : "input_video";
                media.push_back({{"type", type}, {type, {{"url", each.value}}}});
            }
        }
        if (media.empty()) {
            return text;
        }
        media.push_back({{"type", "text"}, {"text", text}});
        return media;
    }

    // Nothing for a medium that the model gets itself.
    std::optional<std::string> as_text(const part &each) {
        if (each.is == part::text) {
            return each.value;
        }
        if (each.is == part::unseen) {
            return instead_of(each.value, "content", "this server cannot read it");
        }
        const std::string medium = each.is == part::picture ? "picture" : each.is == part::audio ? "sound" : "video";
        const auto [answer, is_new] = perceived.try_emplace(each.is);
        if (is_new) {
            answer->second = server.perceives(each.is);
        }
        if (!answer->second) {
            return instead_of("a " + medium, medium, "this server has no projector for it");
        }
        if (each.is == part::picture && !is_decodable(each.value)) {
            return instead_of("a picture", medium, "it is not a PNG, JPEG, GIF or BMP file");
        }
        return std::nullopt;
    }

    std::string instead_of(const std::string &thing, const std::string &kind, const char *why) {
        unseen.insert(kind);
        return "[Here was " + thing + ". You cannot see it, because " + why + ".]";
    }
};

// Qwen's template writes no ids, so only its place tells the model which call a result answers.
std::vector<const turn *> with_results_in_order(const std::vector<turn> &turns) {
    std::vector<const turn *> ordered;
    for (const turn &each : turns) {
        ordered.push_back(&each);
    }
    for (auto caller = ordered.begin(); caller != ordered.end(); ++caller) {
        if ((*caller)->calls.size() < 2) {
            continue;
        }
        std::map<std::string_view, size_t> places;
        for (const past_call &call : (*caller)->calls) {
            places.emplace(call.id, places.size());
        }
        const auto end = std::find_if(caller + 1, ordered.end(), [](const turn *it) { return it->role != "tool"; });
        if (std::all_of(caller + 1, end, [&](const turn *it) { return places.count(it->call_id); })) {
            std::stable_sort(caller + 1, end,
                             [&](auto *one, auto *other) { return places[one->call_id] < places[other->call_id]; });
        }
    }
    return ordered;
}

document messages_of(const conversation &chat, message_writer &writer) {
    std::vector<const turn *> turns = with_results_in_order(chat.turns);
    turn instructions = {"system"};
    if (!chat.foreign_tools.empty() && !turns.empty()) {
        if (is_one_of(turns[0]->role, {"system", "developer"})) {
            instructions = *turns[0];
            turns.erase(turns.begin());
        }
        instructions.content.push_back({part::text, "[You cannot use the tools of these types, because this server "
                                                    "cannot run them: " +
                                                        to_text(chat.foreign_tools) + ".]"});
        turns.insert(turns.begin(), &instructions);
        writer.unseen.insert("tool");
    }
    document messages = document::array();
    for (const turn *each : turns) {
        messages.push_back(writer.message(*each));
    }
    return messages;
}

// In the order of upstream's preference, and then ambient's field.
std::optional<int> stated_budget(const conversation &chat) {
    for (const char *key : {"reasoning_budget_tokens", "thinking_budget_tokens"}) {
        if (const std::optional<int> budget = count_at(chat.settings, key)) {
            return budget;
        }
    }
    return chat.thinking_budget ? chat.thinking_budget
                                : count_at(member(chat.settings, "custom_params"), "thinking_budget");
}

// Of the effort and the budget, one that the request leaves out follows from the other.
void write_thinking(const conversation &chat, const abilities &server, document &body, document &demands) {
    const std::optional<int> stated = stated_budget(chat);
    const int output =
        count_at(body, "max_completion_tokens").value_or(count_at(body, "max_tokens").value_or(server.output));
    const bool may_be_ended = member(body, "reasoning_control") == true;
    document &arguments = body["chat_template_kwargs"];
    if (chat.thinks) {
        // A template argument that the request sets itself wins.
        arguments.emplace("enable_thinking", *chat.thinks);
    }
    std::string effort = chat.effort.empty() ? text_at(arguments, effort_argument) : chat.effort;
    // A client that can end a thought itself, as the chat page can, means no limit when it states none.
    if (effort.empty() && !stated && may_be_ended && member(arguments, "enable_thinking") == true) {
        effort = effort_scale.back();
    }
    if (effort.empty()) {
        demands["effort"] = effort_of(stated.value_or(server.thinking));
    } else {
        // Newer trees refuse an effort that the template lacks. As a template argument, it becomes the nearest one.
        arguments[effort_argument] = effort;
    }
    body["reasoning_budget_tokens"] =
        stated.value_or(effort.empty() ? server.thinking : budget_of(effort, output, server.thinking));
}

void write_tools(const conversation &chat, document &body, document &demands) {
    // Only its list of tools makes a template explain how to call one.
    const bool has_list =
        std::any_of(chat.tools.begin(), chat.tools.end(), [](const tool &each) { return each.shown == tool::listed; });
    std::vector<std::string> callable;
    for (const tool &each : chat.tools) {
        body["tools"].push_back(definition_of(each));
        if (!each.is_withdrawn) {
            callable.push_back(each.name());
        }
        if (each.is_strict) {
            demands["strict"].push_back(each.name());
        }
        if (has_list && each.shown != tool::listed) {
            demands["unlisted"].push_back(each.name());
        }
    }
    const bool is_narrowed = chat.chosen_tools.empty() && callable.size() < chat.tools.size();
    demands["tools"] = is_narrowed ? callable : chat.chosen_tools;
    if (is_narrowed && callable.empty()) {
        body["tool_choice"] = "none";
    }
}

} // namespace

completion_request as_chat_completion(const conversation &chat, const abilities &server) {
    document body = chat.settings, demands = document::object();
    if (body.contains("chat_template_kwargs") && !body["chat_template_kwargs"].is_object()) {
        throw std::invalid_argument("chat_template_kwargs must be an object");
    }
    body.erase("tools");
    body.erase("reasoning_effort");
    demands["schema"] = take_format(body);
    write_thinking(chat, server, body, demands);
    write_tools(chat, body, demands);
    body["chat_template_kwargs"][demands_argument] = std::move(demands);
    message_writer writer(server);
    body["messages"] = messages_of(chat, writer);

    completion_request request = {to_text(body), {}};
    std::vector<std::string> formats;
    for (const tool &each : chat.tools) {
        if (each.has_unenforced_format) {
            formats.push_back(each.name() + "#/format");
        }
    }
    if (!formats.empty()) {
        request.headers[unenforced_header] = header_list(formats);
    }
    if (!writer.unseen.empty()) {
        request.headers["X-Ambient-Unseen"] = header_list({writer.unseen.begin(), writer.unseen.end()});
    }
    return request;
}

std::string as_plain_completion(document body) {
    if (document schema = take_format(body); !schema.is_null()) {
        body["json_schema"] = std::move(schema);
    }
    return to_text(body);
}

} // namespace ambient::api
