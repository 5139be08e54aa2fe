#include "ambient/text/generation-prompt.h"

#include "ambient/core/switches.h"

#include <regex>
#include <set>

namespace ambient {

// The template must take plain text, and end with its only question about the generation prompt. That part may hold
// only literals, and conditions on thinking and tools.
bool has_fixed_generation_prompt(const std::string &source) {
    constexpr size_t longest_end = 1024; // matching recurses
    const auto has = [&](const char *text) { return source.find(text) != source.npos; };
    const size_t question = source.find("add_generation_prompt"), start = source.rfind("{%", question);
    if (!enabled(feature::render) || question == source.npos || start == source.npos ||
        source.size() - start > longest_end || !has("content is string") || has("set enable_thinking") ||
        has("set tools")) {
        return false;
    }
    static const std::regex pieces(R"(\{%-?\s*((?:end)?if)\b|'[^'\n{}]*'|(\w+))");
    static const std::set<std::string> harmless = {"add_generation_prompt",
                                                   "enable_thinking",
                                                   "tools",
                                                   "if",
                                                   "elif",
                                                   "else",
                                                   "is",
                                                   "not",
                                                   "and",
                                                   "or",
                                                   "defined",
                                                   "undefined",
                                                   "true",
                                                   "false"};
    int depth = 0;
    for (std::sregex_iterator piece(source.begin() + start, source.end(), pieces), end; piece != end; ++piece) {
        depth += ((*piece)[1] == "if") - ((*piece)[1] == "endif");
        if (depth < 0 || ((*piece)[2].matched && !harmless.count((*piece)[2]))) {
            return false;
        }
    }
    return true;
}

} // namespace ambient
