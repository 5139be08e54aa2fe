// llama.cpp finds what a template appends for the model's turn by rendering the conversation twice more. Where that
// text cannot depend on the conversation, a single short message gives the same.
#pragma once

#include <string>

namespace ambient {

bool has_fixed_generation_prompt(const std::string &template_source);

template <typename Json> void shorten_for_generation_prompt(const std::string &template_source, Json &messages) {
    if (has_fixed_generation_prompt(template_source)) {
        messages = Json::parse(R"([{"role": "user", "content": "?"}])");
    }
}

} // namespace ambient
