#include "ambient/api/protocols/messages.h"

#include "ambient/api/errors.h"
#include "ambient/api/fields.h"

namespace ambient::api::messages {
namespace {

document usage_of(int prompt, int cached, int output) {
    return {{"input_tokens", prompt - cached},
            {"cache_read_input_tokens", cached},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", output}};
}

document block_of(const output &made) {
    if (made.is == output::thought) {
        return {{"type", "thinking"}, {"thinking", made.text}, {"signature", ""}};
    }
    if (made.is == output::answer) {
        return {{"type", "text"}, {"text", made.text}};
    }
    // A call that has only begun, or was cut short, has no input.
    const document input = made.arguments();
    return {{"type", "tool_use"},
            {"id", "toolu_" + made.id},
            {"name", made.tool_name},
            {"input", input.is_object() ? input : document::object()}};
}

class message_writer : public reply_writer {
    document message;

    void start(const document &first) override {
        const document &progress = member(first, "prompt_progress");
        const document usage =
            usage_of(count_at(progress, "total").value_or(0), count_at(progress, "cache").value_or(0), 0);
        message = {{"id", new_id("msg_")},         {"type", "message"},
                   {"role", "assistant"},          {"model", member(first, "model")},
                   {"content", document::array()}, {"stop_reason", nullptr},
                   {"stop_sequence", nullptr},     {"usage", usage}};
        send_event({{"type", "message_start"}, {"message", message}});
    }

    void open(const output &made) override { send_for_block("content_block_start", "content_block", block_of(made)); }

    void extend(const output &current, const std::string &piece) override {
        const auto [type, key] = current.is == output::thought  ? std::pair{"thinking_delta", "thinking"}
                                 : current.is == output::answer ? std::pair{"text_delta", "text"}
                                                                : std::pair{"input_json_delta", "partial_json"};
        send_for_block("content_block_delta", "delta", {{"type", type}, {key, piece}});
    }

    void close(const output &done, bool) override {
        if (done.is == output::thought) {
            send_for_block("content_block_delta", "delta", {{"type", "signature_delta"}, {"signature", ""}});
        }
        send_event({{"type", "content_block_stop"}, {"index", message["content"].size()}});
        message["content"].push_back(block_of(done));
    }

    document finish(const ending &end) override {
        const char *reason = end.is_cut_short         ? "max_tokens"
                             : end.has_calls          ? "tool_use"
                             : !end.stop_word.empty() ? "stop_sequence"
                                                      : "end_turn";
        const document delta = {{"stop_reason", reason},
                                {"stop_sequence", end.stop_word.empty() ? document() : document(end.stop_word)}};
        const document usage = usage_of(end.prompt_tokens, end.cached_tokens, end.output_tokens);
        send_event({{"type", "message_delta"}, {"delta", delta}, {"usage", usage}, {"timings", end.timings}});
        send_event({{"type", "message_stop"}});
        message.update(delta);
        message.update({{"usage", usage}, {"timings", end.timings}});
        return message;
    }

    void fail(const document &error) override { send_event(anthropic_error(error)); }

    void send_for_block(const char *type, const char *key, const document &value) {
        send_event({{"type", type}, {"index", message["content"].size()}, {key, value}});
    }
};

} // namespace

std::unique_ptr<reply_writer> writer() { return std::make_unique<message_writer>(); }

} // namespace ambient::api::messages
