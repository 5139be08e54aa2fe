// Turns a conversation into its prompt and grammar. Every protocol passes through here.
#pragma once

struct common_chat_params;
struct common_chat_templates;
struct common_chat_templates_inputs;

namespace ambient::api {

// What a request demands and upstream has no field for travels as this template argument. It holds `tools` (the names
// that may be called), `strict` (those of strict tools), `unlisted` (those that the template is not to list), `schema`
// (the format) and `effort` (the one that the thinking budget implies).
inline constexpr const char *demands_argument = "ambient_demands";

// In place of common_chat_templates_apply. The prompt shows the tools as they were sent, whatever the grammar allows.
common_chat_params prompt_and_grammar(const common_chat_templates *templates, common_chat_templates_inputs inputs);

} // namespace ambient::api
