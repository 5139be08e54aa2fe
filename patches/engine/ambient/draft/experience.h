// What the earlier replies to a set of instructions have taught. It is in memory only.
#pragma once

#include "ambient/draft/chances.h"
#include "ambient/draft/token-index.h"
#include "llama.h"

#include <list>
#include <memory>
#include <optional>

namespace ambient {

// A reply has quoted its last message up to two tokens, and has since written so many others. What a client has the
// model put around a quote depends on that, as a closing bracket depends on whether another line follows.
struct departure {
    token_id unquoted[2];
    int32_t since;
};

class LLAMA_API experience {
  public:
    static constexpr size_t most_tokens = 16384;

    explicit experience(const draft_chances &chances) : chances(chances) {}

    draft_chances chances;

    const token_index &replies() const { return earlier; }

    // The older half makes room.
    void add_reply(const token_id *first, const token_id *end);

    struct habit {
        uint32_t key = 0;
        token_id token = no_token;
        int16_t votes = 0, cases = 0;
    };

    // What replies usually write there. It has no votes if nothing is known.
    habit habit_at(const departure &place) const;
    void note_habit(const departure &place, token_id token);

    void forget_text();

  private:
    token_index earlier;
    std::array<habit, 4096> habits = {}; // by their keys; a new one displaces another
};

// Those of the last few sets of instructions.
class LLAMA_API experiences {
  public:
    static constexpr size_t most_kept = 8;

    std::shared_ptr<experience> with(const token_id *instructions, size_t count);

    // For a reply that is to share nothing with others.
    std::shared_ptr<experience> unshared() const;

    size_t tokens() const;

    // Running replies lose theirs too.
    void forget();

  private:
    std::list<std::pair<size_t, std::shared_ptr<experience>>> kept; // by a hash, the latest first
};

} // namespace ambient
