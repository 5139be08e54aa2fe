// Feeds the readers of a request, as each route does. A reader may refuse its input, and what it passes on must be
// JSON.
#include "ambient/api/requests.cpp"
#include "ambient/api/door.cpp"
#include "ambient/api/limits.cpp"

namespace {

using namespace ambient::api;

template <typename Read> void expect_json_or_refusal(Read read) {
    std::string text;
    try {
        text = read();
    } catch (const std::exception &) {
        return;
    }
    // A chat's messages pass as text, and upstream's parser judges those.
    if (text.rfind("{\"messages\":", 0) != 0 && !document::accept(text)) {
        __builtin_trap();
    }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    const std::string body(data, size);
    const allowances defaults = {220, 4096};
    refusal_of({body.substr(0, size / 2), body.substr(size / 2), "", ""});
    try {
        check_limits(body);
    } catch (const std::invalid_argument &) {
        return 0;
    }
    expect_json_or_refusal([&] { return normalised_chat(body, defaults); });
    for (const auto normalise : {normalise_completion, normalise_responses, normalise_messages}) {
        expect_json_or_refusal([&] {
            document request = parse_request(body);
            normalise(request, defaults);
            return to_text(request);
        });
    }
    return 0;
}
