#include "ambient/api/demand.h"

#include "ambient/api/parsing.h"
#include "ambient/text/constraint.h"
#include "ambient/text/marks.h"

#include <algorithm>
#include <stdexcept>

namespace ambient::api {
namespace {

constexpr std::string_view qwen_header = "<|im_start|>assistant\n";

bool is_strict(const demand &wanted, const common_chat_tool &tool) {
    return std::count(wanted.strict_names.begin(), wanted.strict_names.end(), document(tool.name)) > 0;
}

// The tag that a template writes may have a line break around it.
std::string closing_tag(const common_chat_params &rendered) { return string_strip(rendered.thinking_end_tags.front()); }

// What the prompt has written of the reply. Other templates' headers are not known, so theirs starts at its thought.
std::string start_of_reply(const common_chat_params &rendered, const common_chat_templates_inputs &inputs,
                           bool is_qwen) {
    const std::string &written = rendered.generation_prompt;
    if (is_qwen) {
        return written.substr(std::min(written.size(), qwen_header.size()));
    }
    if (const size_t thought = written.find(rendered.thinking_start_tag);
        !rendered.thinking_start_tag.empty() && thought != written.npos) {
        return written.substr(thought);
    }
    const bool continues = inputs.continue_final_message != COMMON_CHAT_CONTINUATION_NONE && !inputs.messages.empty();
    return continues ? inputs.messages.back().render_content() : "";
}

document outline_of(const document &parameter) {
    constexpr size_t longest_list = 256;
    const std::string type = text_at(parameter, "type");
    const document &listed = member(parameter, "enum");
    document outline = {{"description", ""}};
    for (const char *known : {"string", "number", "integer", "boolean", "array", "object"}) {
        if (type == known) {
            outline["type"] = type;
        }
    }
    if (listed.is_array() && !listed.empty() && listed.size() <= longest_list &&
        std::all_of(listed.begin(), listed.end(), [](const document &value) { return value.is_primitive(); })) {
        outline["enum"] = listed;
    }
    return outline;
}

} // namespace

bool writes_qwen_calls(const common_chat_templates *templates, const common_chat_params &rendered) {
    const std::string source = common_chat_templates_source(templates);
    const auto has = [&](const char *tag) { return source.find(tag) != source.npos; };
    const std::string &written = rendered.generation_prompt;
    return has("<tool_call>") && has("<function=") && has("<parameter=") &&
           (written.empty() || string_starts_with(written, qwen_header));
}

void constrain(common_chat_params &rendered, const demand &wanted, const common_chat_templates_inputs &inputs,
               bool is_qwen) {
    const std::string start = without_marks(start_of_reply(rendered, inputs, is_qwen));
    document fields = {{"format", wanted.format},
                       {"tools", document::array()},
                       {"must_call", !wanted.tools.empty() && inputs.tool_choice == COMMON_CHAT_TOOL_CHOICE_REQUIRED},
                       {"may_call_again", inputs.parallel_tool_calls},
                       {"parts_thought", inputs.reasoning_format != COMMON_REASONING_FORMAT_NONE}};
    for (const common_chat_tool &tool : wanted.tools) {
        fields["tools"].push_back({{"name", tool.name},
                                   {"parameters", document::parse(tool.parameters)},
                                   {"is_strict", is_strict(wanted, tool)}});
    }
    if (!rendered.thinking_start_tag.empty() && !rendered.thinking_end_tags.empty()) {
        fields["thought"] = document::array({rendered.thinking_start_tag, closing_tag(rendered)});
        fields["may_start_thought"] = inputs.enable_thinking && start.empty();
    }
    rendered.grammar = as_grammar(to_text(fields), start);
    rendered.grammar_lazy = false;
    rendered.grammar_triggers.clear();
    if (is_qwen) {
        read_by_demand(rendered);
    }
}

std::vector<common_chat_tool> outlines_of(const demand &wanted) {
    if (!wanted.format.is_null()) {
        throw std::invalid_argument("this model's chat template cannot have both tools and a format; send one of them");
    }
    std::vector<common_chat_tool> outlines = wanted.tools;
    for (common_chat_tool &tool : outlines) {
        if (is_strict(wanted, tool)) {
            throw std::invalid_argument("the strict tool " + to_text(tool.name) +
                                        " cannot be enforced with this model's chat template; leave out `strict`");
        }
        const document schema = document::parse(tool.parameters);
        const document &properties = member(schema, "properties"), &required = member(schema, "required");
        document outline = {{"type", "object"}, {"properties", document::object()}, {"required", document::array()}};
        for (auto each = properties.begin(); properties.is_object() && each != properties.end(); ++each) {
            outline["properties"][each.key()] = outline_of(*each);
            if (std::count(required.begin(), required.end(), document(each.key())) > 0) {
                outline["required"].push_back(each.key());
            }
        }
        tool.parameters = to_text(outline);
    }
    return outlines;
}

} // namespace ambient::api
