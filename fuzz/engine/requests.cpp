// Feeds the readers of a request, as each route does. A reader may refuse its input, and what it passes on must be
// JSON.
#include "ambient/api/completion.cpp"
#include "ambient/api/conversation.cpp"
#include "ambient/api/door.cpp"
#include "ambient/api/fields.cpp"
#include "ambient/api/limits.cpp"
#include "ambient/api/protocols/chat-request.cpp"
#include "ambient/api/protocols/messages-request.cpp"
#include "ambient/api/protocols/ollama-request.cpp"
#include "ambient/api/protocols/responses-memory.cpp"
#include "ambient/api/protocols/responses-request.cpp"

namespace {

using namespace ambient::api;

template <typename Read> void expect_json_or_refusal(const std::string &body, Read read) {
    const abilities server = {220, 4096, [&](part::kind) { return body.size() % 2 == 0; }};
    std::string text;
    try {
        text = as_chat_completion(read(parse_request(body)), server).body;
    } catch (const std::exception &) {
        return;
    }
    if (!document::accept(text)) {
        __builtin_trap();
    }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    const std::string body(data, size);
    refusal_of({body.substr(0, size / 2), body.substr(size / 2), "", ""});
    try {
        check_limits(body);
    } catch (const std::invalid_argument &) {
        return 0;
    }
    expect_json_or_refusal(body, chat::read);
    expect_json_or_refusal(body, messages::read);
    expect_json_or_refusal(body, [](document request) {
        response_store store;
        responses::recall(request, store);
        return responses::read(request);
    });
    for (const ollama::route by : {ollama::route::chat, ollama::route::generate}) {
        expect_json_or_refusal(body, [&](const document &request) { return ollama::read(request, by); });
    }
    return 0;
}
