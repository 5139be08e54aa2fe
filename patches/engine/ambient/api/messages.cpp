#include "ambient/api/replies.h"

#include <random>
#include <utility>

namespace ambient::api {
namespace {

void name_stop_sequence(document &ending) {
    if (member(ending, "stop_sequence").is_string() && text_at(ending, "stop_reason") == "end_turn") {
        ending["stop_reason"] = "stop_sequence";
    }
}

class message_mender : public reply_editor {
  public:
    explicit message_mender(std::string model) : model(std::move(model)) {}

    document whole(document reply) override {
        name_stop_sequence(reply);
        return reply;
    }

    // Upstream closes all blocks at the end. Clients expect each to be closed before the next one starts.
    std::string event(document data) override {
        const std::string type = text_at(data, "type");
        if (data.contains("code")) {
            return server_sent({{"type", "error"}, {"error", data}});
        }
        if (type == "content_block_stop" || text_at(member(data, "delta"), "type") == "signature_delta") {
            return "";
        }
        std::string events = std::exchange(has_started, true) || type == "message_start" ? "" : missing_start();
        if (type == "content_block_start" || type == "message_delta") {
            events += close_block();
        }
        if (type == "content_block_start") {
            open_type = text_at(data["content_block"], "type");
            open_index = data["index"];
            if (open_type == "tool_use") {
                data["content_block"].emplace("input", document::object());
            }
        } else if (type == "message_delta") {
            name_stop_sequence(data["delta"]);
        }
        return events + server_sent(data);
    }

  private:
    std::string model;
    bool has_started = false;
    std::string open_type;
    document open_index;

    // Upstream sends no start when the first token is only a part of a character. The prompt's size is then unknown.
    std::string missing_start() const {
        const document message = {{"id", "msg_" + std::to_string(std::random_device()())},
                                  {"type", "message"},
                                  {"role", "assistant"},
                                  {"content", document::array()},
                                  {"model", model},
                                  {"stop_reason", nullptr},
                                  {"stop_sequence", nullptr},
                                  {"usage", {{"input_tokens", 0}, {"output_tokens", 0}}}};
        return server_sent({{"type", "message_start"}, {"message", message}});
    }

    std::string close_block() {
        const std::string type = std::exchange(open_type, "");
        std::string events;
        if (type == "thinking") {
            const document signature = {{"type", "signature_delta"}, {"signature", ""}};
            events = server_sent({{"type", "content_block_delta"}, {"index", open_index}, {"delta", signature}});
        }
        return type.empty() ? events : events + server_sent({{"type", "content_block_stop"}, {"index", open_index}});
    }
};

} // namespace

std::unique_ptr<reply_editor> messages_editor(std::string model) {
    return std::make_unique<message_mender>(std::move(model));
}

} // namespace ambient::api
