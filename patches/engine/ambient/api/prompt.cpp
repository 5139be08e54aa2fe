#include "ambient/api/prompt.h"

#include "ambient/api/effort.h"
#include "ambient/api/schema.h"
#include "ambient/core/switches.h"
#include "ambient/tree/chat.h"
#include "ambient/tree/wording.h"
#include "chat.h"
#include "json-schema-to-grammar.h"
#include "llama.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace ambient::api {
namespace {

using tool_list = std::vector<common_chat_tool>;

bool is_instruction(const common_chat_msg &message) { return message.role == "system" || message.role == "developer"; }

void add_paragraph(common_chat_msg &message, const std::string &text) {
    message.content = message.render_content() + "\n\n" + text;
    message.content_parts.clear();
}

// Leading system messages become one. A later one becomes the user's where it stands, so the cached start stays valid.
bool leave_one_system_message(std::vector<common_chat_msg> &messages) {
    if (messages.empty() || std::none_of(messages.begin() + 1, messages.end(), is_instruction)) {
        return false;
    }
    while (messages.size() > 1 && is_instruction(messages[0]) && is_instruction(messages[1])) {
        add_paragraph(messages[0], messages[1].render_content());
        messages.erase(messages.begin() + 1);
    }
    for (size_t at = 1; at < messages.size(); at++) {
        if (is_instruction(messages[at])) {
            messages[at].role = "user";
        }
    }
    return true;
}

struct template_refusal : std::invalid_argument {
    using std::invalid_argument::invalid_argument;
};

// Empty unless the error is the template's own refusal.
std::string_view reason_of_refusal(const std::exception &error) {
    const std::string_view message = error.what(), raised = wording::template_refusal;
    const size_t at = message.rfind(raised);
    return at == std::string_view::npos ? "" : message.substr(at + raised.size());
}

// Only what the template refuses is changed. Bonsai's takes one system message.
common_chat_params render(const common_chat_templates *templates, common_chat_templates_inputs &inputs) {
    try {
        return common_chat_templates_apply(templates, inputs);
    } catch (const std::exception &error) {
        const std::string reason(reason_of_refusal(error));
        if (reason.empty()) {
            throw;
        }
        if (leave_one_system_message(inputs.messages)) {
            return render(templates, inputs);
        }
        throw template_refusal("the model's chat template refuses this conversation: " + reason);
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
    if (!inputs.enable_thinking || !wanted.is_string()) {
        return;
    }
    for (const std::string_view effort : efforts_nearest_to(wanted.get<std::string>())) {
        if (knows_effort(templates, effort)) {
            inputs.chat_template_kwargs[effort_argument] = to_text(effort);
            return;
        }
    }
}

// Moves the request's demands into the inputs, and returns the tools that may be called.
tool_list take_demands(const common_chat_templates *templates, common_chat_templates_inputs &inputs) {
    const auto argument = inputs.chat_template_kwargs.extract(demands_argument);
    const document demands = argument ? document::parse(argument.mapped()) : document();
    settle_effort(templates, inputs, text_at(demands, "effort"));
    if (text_at(demands, "calls") == "none") {
        inputs.tool_choice = COMMON_CHAT_TOOL_CHOICE_NONE;
    } else if (text_at(demands, "calls") == "one") {
        inputs.parallel_tool_calls = false;
    }
    if (member(demands, "schema").is_object()) {
        inputs.json_schema = to_text(member(demands, "schema"));
    }
    tool_list named;
    for (const document &name : member(demands, "tools")) {
        const auto tool = std::find_if(inputs.tools.begin(), inputs.tools.end(),
                                       [&](const common_chat_tool &offered) { return name == offered.name; });
        if (tool == inputs.tools.end()) {
            throw std::invalid_argument("tool_choice names " + to_text(name) + ", which is not in tools");
        }
        named.push_back(*tool);
    }
    return named.empty() ? inputs.tools : named;
}

// Upstream's grammar holds either calls or a format. Where both are possible, the model is told the format instead.
void ask_for_format_in_words(common_chat_templates_inputs &inputs) {
    const std::string request = "When you answer without calling a tool, write only JSON that fits this schema: " +
                                std::exchange(inputs.json_schema, "");
    if (!inputs.messages.empty() && is_instruction(inputs.messages[0])) {
        return add_paragraph(inputs.messages[0], request);
    }
    common_chat_msg instruction;
    instruction.role = "system";
    instruction.content = request;
    inputs.messages.insert(inputs.messages.begin(), instruction);
}

// As upstream names a rule: each run of other characters becomes one dash.
std::string rule_name(const std::string &text) {
    std::string name;
    bool in_run = false;
    for (const unsigned char letter : text) {
        const bool is_kept = letter < 128 && (std::isalnum(letter) || letter == '-');
        if (is_kept || !in_run) {
            name += is_kept ? char(letter) : '-';
        }
        in_run = !is_kept;
    }
    return name;
}

// Qwen writes a string argument bare, and upstream's rule for that takes any text. Other formats have no such rule.
constexpr std::string_view any_text = wording::any_text_rule;

// Where `any_text` ends the parameter's rule, whose name begins as given.
size_t find_any_text(const std::string &grammar, const std::string &rule, const std::string &parameter) {
    const std::string opening = "\n" + rule, name = " " + gbnf_format_literal(parameter) + " ";
    for (size_t start = grammar.find(opening); start != std::string::npos; start = grammar.find(opening, start + 1)) {
        const auto line = std::string_view(grammar).substr(start + 1, grammar.find('\n', start + 1) - start);
        if (const size_t tail = line.find(any_text); tail != std::string::npos && line.find(name) < tail) {
            return start + 1 + tail;
        }
    }
    return std::string::npos;
}

void enforce_listed_strings(std::string &grammar, const common_chat_tool &tool, size_t tool_number) {
    for (const auto &[parameter, values] : listed_strings(document::parse(tool.parameters))) {
        const std::string rule = numbers_tool_rules ? "tool-" + std::to_string(tool_number) + "-arg-"
                                                    : rule_name("tool-" + tool.name + "-arg-" + parameter) + " ::= ";
        const size_t tail = find_any_text(grammar, rule, parameter);
        if (tail == std::string::npos) {
            continue;
        }
        std::string choices;
        for (const std::string &value : values) {
            choices += (choices.empty() ? "" : " | ") + gbnf_format_literal(value);
        }
        grammar.replace(tail, any_text.size(), " (" + choices + ") " + gbnf_format_literal("\n</parameter>\n") + "\n");
    }
}

bool is_valid(const std::string &grammar) {
    llama_sampler *sampler = llama_sampler_init_grammar(nullptr, grammar.c_str(), "root");
    const bool is_made = sampler != nullptr;
    llama_sampler_free(sampler);
    return is_made;
}

// Leaves the schemas that it used in the inputs.
common_chat_params render_strictest(const common_chat_templates *templates, common_chat_templates_inputs &inputs,
                                    const tool_list &callable) {
    const std::string format = inputs.json_schema;
    const auto attempt = [&](detail kept) {
        inputs.tools = callable;
        for (common_chat_tool &tool : inputs.tools) {
            tool.parameters = to_text(loosened_parameters(document::parse(tool.parameters), kept));
        }
        inputs.json_schema = format.empty() ? format : to_text(loosened_format(document::parse(format), kept));
        common_chat_params result = render(templates, inputs);
        for (size_t number = 0; number < callable.size(); number++) {
            enforce_listed_strings(result.grammar, callable[number], number);
        }
        return result;
    };
    for (const detail kept : {detail::bounds, detail::shapes}) {
        try {
            if (common_chat_params result = attempt(kept); is_valid(result.grammar)) {
                return result;
            }
        } catch (const template_refusal &) {
            throw;
        } catch (const std::exception &) {
            // A fault that is not the schema's comes again in the last attempt.
        }
    }
    return attempt(detail::names);
}

bool show_the_same(const tool_list &left, const tool_list &right) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const auto &one, const auto &other) {
        return one.name == other.name && one.parameters == other.parameters;
    });
}

} // namespace

common_chat_params prompt_and_grammar(const common_chat_templates *templates, common_chat_templates_inputs inputs) {
    if (!enabled(feature::api) || !inputs.use_jinja) {
        return common_chat_templates_apply(templates, inputs);
    }
    const tool_list offered = inputs.tools, callable = take_demands(templates, inputs);
    const bool may_call = !callable.empty() && inputs.tool_choice != COMMON_CHAT_TOOL_CHOICE_NONE;
    if (may_call && !inputs.json_schema.empty()) {
        ask_for_format_in_words(inputs);
    }
    if (!may_call && inputs.json_schema.empty()) {
        return render(templates, inputs);
    }
    common_chat_params result = render_strictest(templates, inputs, callable);
    if (!show_the_same(inputs.tools, offered)) {
        inputs.tools = offered;
        inputs.tool_choice = COMMON_CHAT_TOOL_CHOICE_NONE;
        inputs.json_schema.clear();
        result.prompt = render(templates, inputs).prompt;
    }
    return result;
}

} // namespace ambient::api
