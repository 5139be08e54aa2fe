#include "ambient/api/parsing.h"

#include "ambient/api/document.h"
#include "ambient/text/constraint.h"

#include <algorithm>

namespace ambient::api {
namespace {

// Each stray byte becomes a replacement character. A last character that is unfinished is left out, since its other
// bytes may follow.
std::string as_utf8(const std::string &bytes) {
    if (std::all_of(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0x80) == 0; })) {
        return bytes;
    }
    const auto mended = [](const std::string &text) { return document::parse(to_text(text)).get<std::string>(); };
    constexpr std::string_view replacement = "\uFFFD";
    std::string text = mended(bytes);
    if (string_ends_with(text, replacement) && !string_ends_with(bytes, replacement)) {
        text.resize(text.size() - replacement.size());
    }
    return text;
}

} // namespace

// Upstream carries a parser to where the reply is read, so the demand travels as a parser of one literal.
void read_by_demand(common_chat_params &params) {
    set_parser(params, build_peg_parser([&](auto &builder) { return builder.literal(params.grammar); }));
}

common_chat_msg parse_reply(const reply_text &reply, bool is_growing, const common_chat_parser_params &params) {
    const std::string text = as_utf8(bytes_of(reply));
    const auto *literal =
        params.parser.size() == 1 ? std::get_if<common_peg_literal_parser>(&params.parser.get(0)) : nullptr;
    if (literal && is_demand(literal->literal)) {
        return read_constrained(literal->literal, text, is_growing);
    }
    return common_chat_peg_parse(params.parser, with_bytes(reply, text), is_growing, params);
}

} // namespace ambient::api
