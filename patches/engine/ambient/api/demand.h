// What a request demands of its reply, and the grammar that holds the reply to that.
#pragma once

#include "ambient/api/document.h"
#include "chat.h"

namespace ambient::api {

struct demand {
    document format;                     // a schema, or null
    std::vector<common_chat_tool> tools; // that may be called
    document strict_names;               // of tools
};

// Whether the template writes calls as Qwen's does, which is the form whose arguments the engine can hold.
bool writes_qwen_calls(const common_chat_templates *templates, const common_chat_params &rendered);

// Gives what was rendered without tools or a format the demand's grammar. A call needs Qwen's form.
void constrain(common_chat_params &rendered, const demand &wanted, const common_chat_templates_inputs &inputs,
               bool is_qwen);

// For other templates: the tools with only their parameters' names, types and listed values, which is what upstream
// can safely make a grammar of. Throws if the demand needs more.
std::vector<common_chat_tool> outlines_of(const demand &wanted);

} // namespace ambient::api
