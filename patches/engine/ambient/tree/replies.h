// How each tree carries a reply's parser and its text.
#pragma once

#include "ambient/tree/traits.h"
#include "chat.h"

namespace ambient {

#if AMBIENT_TREE_PARSES_TOKENS
// Such a tree keeps each byte's token beside it, and its parser replaces what is not UTF-8.
using reply_text = common_chat_input;
inline const std::string &bytes_of(const reply_text &reply) { return reply.text; }
inline const reply_text &with_bytes(const reply_text &reply, const std::string &) { return reply; }
inline void set_parser(common_chat_params &params, common_peg_arena parser) { params.parser = std::move(parser); }
#else
using reply_text = std::string;
inline const std::string &bytes_of(const reply_text &reply) { return reply; }
inline const reply_text &with_bytes(const reply_text &, const std::string &mended) { return mended; }
inline void set_parser(common_chat_params &params, const common_peg_arena &parser) { params.parser = parser.save(); }
#endif

} // namespace ambient
