// The functions of the Rust library in src/, which holds replies to grammars with llguidance.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ambient::rust {

struct library;  // a vocabulary and the grammars compiled for it; any thread may use it, and it is never freed
struct follower; // of one reply

struct text {
    const char *start;
    size_t length;
};

enum class token_kind : uint8_t { text, control, ending };

struct piece {
    rust::text text;
    token_kind kind;
};

enum class part : uint8_t { error, unheld, thought, answer, tool_name, arguments };

// Neither function may throw. After an error, a call's result means nothing.
struct caller {
    void *context;
    void (*receive)(void *context, part, text);
    bool (*is_abandoned)(void *context);
};

extern "C" {

library *ambient_library(const piece *pieces, size_t count, text trial_program);

// `demand` is the JSON of design.rs, and `start` what the prompt has written of the reply. It sends what is unheld.
follower *ambient_follow(const library *, text demand, text start, const caller *);
bool ambient_allows(follower *, uint32_t token, const caller *);
// A bit for each token. It lasts until the next token is accepted.
const uint32_t *ambient_mask(follower *, const caller *);
void ambient_accept(follower *, uint32_t token, const caller *);
follower *ambient_copy(const follower *);
void ambient_drop(follower *);

// Sends the thought, the answer, and then each call's name and arguments.
void ambient_read(const library *, text demand, text reply, bool is_growing, const caller *);
}

} // namespace ambient::rust
