// Where a prompt's checkpoints go.
//
// A recurrent state cannot be truncated, so a prompt that differs from a cached one restarts at the last checkpoint
// before the difference. They are placed where prompts tend to change.
#pragma once

#include "llama.h"

#include <map>
#include <vector>

namespace ambient {

// From the most durable to the least. Files store the numbers.
enum class place_kind : int32_t {
    instructions, // before the first user message
    lasting,      // refreshed by every prompt that passes it
    boundary,     // at a message, or where two prompts parted
    passing,      // until its conversation has a later one
    fleeting,     // likewise, and only while a slot holds its tokens
};

// By the number of tokens before each.
using place_map = std::map<int64_t, place_kind>;

// One token at least is always decoded, and a template may end its prompt with an empty thought that it later drops.
constexpr int64_t end_margin = 4;

struct message_start {
    enum { system, user, assistant, tool } role;
    int64_t tokens;
};

// What a prompt's messages say about the next one.
class LLAMA_API outline {
  public:
    outline() = default;
    outline(std::vector<message_start> messages, int64_t tokens);

    // A client that ends on two user messages keeps its history in the first, and will not send the reply back.
    bool rewrites_history() const { return before_input == message_start::user; }

    // A prompt that shares so many tokens with this one carries its conversation on.
    int64_t telling_tokens() const;

    struct limits {
        int64_t spacing;     // between the lasting places after the first three
        int64_t micro_batch; // tokens
        int64_t most;        // places in all
        int64_t boundaries;  // of which so many may lie at other messages
    };

    // The places after `done` tokens. Some earlier prompt agreed with this one on `shared` tokens.
    place_map places(int64_t done, int64_t shared, const limits &allowed) const;

  private:
    std::vector<message_start> messages;
    int64_t tokens = 0;
    int64_t last_input = -1; // the start of the last message of a user or a tool
    bool ends_on_user = false;
    decltype(message_start::role) before_input = message_start::system;
};

} // namespace ambient
