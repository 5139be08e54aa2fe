// Rewrites upstream's replies into what the clients of responses and messages expect.
#pragma once

#include "ambient/api/document.h"

#include <memory>

namespace ambient::api {

// Serves one reply, which comes either whole or as events.
struct reply_editor {
    virtual ~reply_editor() = default;

    virtual document whole(document reply) = 0;
    // Returns the server-sent events that take the place of this one.
    virtual std::string event(document data) = 0;
};

// Makes a response from a chat completion. Upstream's own has no indices, and does not say when it was cut short.
std::unique_ptr<reply_editor> responses_editor(const document &request);

// Mends upstream's message. `model` is for a stream whose start upstream has left out.
std::unique_ptr<reply_editor> messages_editor(std::string model);

inline std::string server_sent(const document &data) {
    return "event: " + text_at(data, "type") + "\ndata: " + to_text(data) + "\n\n";
}

} // namespace ambient::api
