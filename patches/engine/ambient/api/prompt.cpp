#include "ambient/api/prompt.h"

#include "ambient/api/demand.h"
#include "ambient/api/effort.h"
#include "ambient/api/limits.h"
#include "ambient/core/switches.h"
#include "ambient/text/marks.h"
#include "ambient/tree/wording.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace ambient::api {
namespace {

using tool_list = std::vector<common_chat_tool>;

bool is_instruction(const common_chat_msg &message) { return message.role == "system" || message.role == "developer"; }

void add_paragraph(common_chat_msg &message, const std::string &text) {
    if (!message.content_parts.empty()) {
        message.content = message.render_content();
        message.content_parts.clear();
    }
    message.content += "\n\n" + text;
}

// Leading system messages become one. A later one becomes the user's where it stands, so the cached start stays valid.
// Until the model has spoken it goes before the question instead, since only the question differs between sessions.
bool leave_one_system_message(std::vector<common_chat_msg> &messages) {
    if (messages.empty() || std::none_of(messages.begin() + 1, messages.end(), is_instruction)) {
        return false;
    }
    if (is_instruction(messages[0])) {
        const auto others = std::find_if_not(messages.begin(), messages.end(), is_instruction);
        std::for_each(messages.begin() + 1, others,
                      [&](auto &next) { add_paragraph(messages[0], next.render_content()); });
        messages.erase(messages.begin() + 1, others);
    }
    const auto is_opening = [](const common_chat_msg &it) { return is_instruction(it) || it.role == "user"; };
    std::stable_partition(messages.begin(), std::find_if_not(messages.begin(), messages.end(), is_opening),
                          is_instruction);
    for (size_t at = 1; at < messages.size(); at++) {
        if (is_instruction(messages[at])) {
            messages[at].role = "user";
        }
    }
    return true;
}

// A voice pipeline asks for its greeting before anybody has spoken.
bool give_the_user_a_turn(std::vector<common_chat_msg> &messages) {
    const auto is_users = [](const common_chat_msg &message) { return message.role == "user"; };
    if (messages.empty() || std::any_of(messages.begin(), messages.end(), is_users)) {
        return false;
    }
    common_chat_msg silence;
    silence.role = "user";
    silence.content = "[The user has not spoken yet.]";
    messages.insert(std::find_if_not(messages.begin(), messages.end(), is_instruction), silence);
    return true;
}

// Empty unless the error is the template's own refusal.
std::string_view reason_of_refusal(const std::exception &error) {
    const std::string_view message = error.what(), raised = wording::template_refusal;
    const size_t at = message.rfind(raised);
    return at == std::string_view::npos ? "" : message.substr(at + raised.size());
}

// Only what the template refuses is changed. Bonsai's takes one system message, and wants one from the user.
common_chat_params render(const common_chat_templates *templates, common_chat_templates_inputs &inputs) {
    try {
        return common_chat_templates_apply(templates, inputs);
    } catch (const std::exception &error) {
        const std::string reason(reason_of_refusal(error));
        if (reason.empty()) {
            throw;
        }
        if (leave_one_system_message(inputs.messages) || give_the_user_a_turn(inputs.messages)) {
            return render(templates, inputs);
        }
        throw std::invalid_argument("the model's chat template refuses this conversation: " + reason);
    }
}

// A template tells which efforts it knows only by refusing the others, so it is tried on the shortest conversation.
bool knows_effort(const common_chat_templates *templates, std::string_view effort) {
    static std::mutex guard;
    static std::map<std::pair<std::string, std::string>, bool> answers;
    const std::lock_guard lock(guard);
    const auto [answer, is_new] = answers.try_emplace({common_chat_templates_source(templates), std::string(effort)});
    if (is_new) {
        common_chat_templates_inputs probe;
        probe.messages.resize(1);
        probe.messages[0].role = "user";
        probe.messages[0].content = "Hello";
        probe.enable_thinking = true;
        probe.chat_template_kwargs[effort_argument] = to_text(effort);
        try {
            common_chat_templates_apply(templates, probe);
            answer->second = true;
        } catch (const std::exception &) {
            answer->second = false;
        }
    }
    return answer->second;
}

// Tells the template the nearest effort that it knows. `implied` stands in where neither the request nor the server
// names one. A word that is not on the scale is the template's own to take or refuse.
void settle_effort(const common_chat_templates *templates, common_chat_templates_inputs &inputs,
                   const std::string &implied) {
    const auto named = inputs.chat_template_kwargs.find(effort_argument);
    const bool is_named = named != inputs.chat_template_kwargs.end();
    const document wanted = is_named ? document::parse(named->second) : document(implied);
    if (!inputs.enable_thinking || !inputs.use_jinja || !wanted.is_string()) {
        return;
    }
    for (const std::string_view effort : efforts_nearest_to(wanted.get<std::string>())) {
        if (knows_effort(templates, effort)) {
            inputs.chat_template_kwargs[effort_argument] = to_text(effort);
            return;
        }
    }
}

// Moves into the inputs those of the request's demands that they have a field for, and returns the others.
demand take_demand(const common_chat_templates *templates, common_chat_templates_inputs &inputs) {
    const auto argument = inputs.chat_template_kwargs.extract(demands_argument);
    const document demands = argument ? document::parse(argument.mapped()) : document();
    settle_effort(templates, inputs, text_at(demands, "effort"));
    tool_list named;
    for (const document &name : member(demands, "tools")) {
        const auto is_named = [&](const common_chat_tool &tool) { return name == tool.name; };
        const auto tool = std::find_if(inputs.tools.begin(), inputs.tools.end(), is_named);
        if (tool == inputs.tools.end()) {
            throw std::invalid_argument("tool_choice names " + to_text(name) + ", which is not in tools");
        }
        if (std::none_of(named.begin(), named.end(), is_named)) {
            named.push_back(*tool);
        }
    }
    const bool may_call = inputs.tool_choice != COMMON_CHAT_TOOL_CHOICE_NONE;
    const demand wanted = {member(demands, "schema"), may_call ? (named.empty() ? inputs.tools : named) : tool_list(),
                           member(demands, "strict")};
    const std::set<document> unlisted(member(demands, "unlisted").begin(), member(demands, "unlisted").end());
    const auto is_unlisted = [&](const common_chat_tool &tool) { return unlisted.count(tool.name) > 0; };
    inputs.tools.erase(std::remove_if(inputs.tools.begin(), inputs.tools.end(), is_unlisted), inputs.tools.end());
    return wanted;
}

// A model that is offered tools would not otherwise know what its other answers must be.
void ask_for_format_in_words(std::vector<common_chat_msg> &messages, const document &format) {
    const std::string request =
        "When you answer without calling a tool, write only JSON that fits this schema: " + to_text(format);
    if (!messages.empty() && is_instruction(messages[0])) {
        return add_paragraph(messages[0], request);
    }
    common_chat_msg instruction;
    instruction.role = "system";
    instruction.content = request;
    messages.insert(messages.begin(), instruction);
}

// JSON may spell any character as an escape, so it is written out plainly first.
std::string json_with_marks(const std::string &text, author by) {
    if (text.find("\\u") == text.npos && text.find("\\/") == text.npos) {
        return with_marks(text, by);
    }
    const document value = document::parse(text, nullptr, false);
    return with_marks(value.is_discarded() ? text : to_text(value), by);
}

// Upstream's parser recurses into the JSON of a reply, of which this is the start.
void limit_nesting(const std::string &text) {
    size_t depth = 0;
    for (const char letter : text) {
        depth += letter == '[' || letter == '{' ? 1 : (letter == ']' || letter == '}') && depth > 0 ? -1 : 0;
        if (depth > deepest_nesting) {
            throw std::invalid_argument("the last message has more than " + std::to_string(deepest_nesting) +
                                        " levels of nesting, which is the limit");
        }
    }
}

// Only a message that the reply continues stays as it is.
void keep_text_as_text(common_chat_templates_inputs &inputs) {
    for (common_chat_msg &message : inputs.messages) {
        const author by = message.role == "assistant" ? author::model : author::client;
        if (by == author::model && &message == &inputs.messages.back() &&
            inputs.continue_final_message != COMMON_CHAT_CONTINUATION_NONE) {
            limit_nesting(message.reasoning_content + message.render_content());
            continue;
        }
        for (std::string *text :
             {&message.role, &message.content, &message.reasoning_content, &message.tool_name, &message.tool_call_id}) {
            *text = with_marks(*text, by);
        }
        for (common_chat_msg_content_part &part : message.content_parts) {
            part.text = part.type == "media_marker" ? part.text : with_marks(part.text, by);
        }
        for (common_chat_tool_call &call : message.tool_calls) {
            call = {with_marks(call.name, by), json_with_marks(call.arguments, by), with_marks(call.id, by)};
        }
    }
    for (common_chat_tool &tool : inputs.tools) {
        tool.name = with_marks(tool.name, author::client);
        tool.description = with_marks(tool.description, author::client);
        tool.parameters = json_with_marks(tool.parameters, author::client);
    }
}

} // namespace

common_chat_params prompt_and_grammar(const common_chat_templates *templates, common_chat_templates_inputs inputs) {
    if (!enabled(feature::api)) {
        keep_text_as_text(inputs);
        return common_chat_templates_apply(templates, inputs);
    }
    const demand wanted = take_demand(templates, inputs);
    if (!wanted.tools.empty() && !wanted.format.is_null()) {
        ask_for_format_in_words(inputs.messages, wanted.format);
    }
    keep_text_as_text(inputs);
    // The prompt is the same whatever may be called, and upstream then reads no schema.
    const common_chat_tool_choice choice = std::exchange(inputs.tool_choice, COMMON_CHAT_TOOL_CHOICE_NONE);
    common_chat_params rendered = render(templates, inputs);
    inputs.tool_choice = choice;
    if (wanted.tools.empty() && wanted.format.is_null()) {
        return rendered;
    }
    const bool is_qwen = inputs.use_jinja && !inputs.force_pure_content && writes_qwen_calls(templates, rendered);
    if (is_qwen || wanted.tools.empty()) {
        constrain(rendered, wanted, inputs, is_qwen);
        return rendered;
    }
    inputs.tools = outlines_of(wanted);
    common_chat_params outlined = render(templates, inputs);
    outlined.prompt = std::move(rendered.prompt);
    return outlined;
}

} // namespace ambient::api
