#include "ambient/api/replies.h"

#include <ctime>
#include <utility>

namespace ambient::api {
namespace {

// The names that differ between the three kinds of output item.
struct item_kind {
    const char *type;
    const char *id_prefix;
    const char *events;
    const char *part; // null for a call, which has arguments instead
};

constexpr item_kind thought{"reasoning", "rs_", "response.reasoning_text", "reasoning_text"};
constexpr item_kind answer{"message", "msg_", "response.output_text", "output_text"};
constexpr item_kind call{"function_call", "fc_", "response.function_call_arguments", nullptr};

class response_writer : public reply_editor {
  public:
    explicit response_writer(const document &request) {
        response = {{"id", nullptr},
                    {"object", "response"},
                    {"status", "in_progress"},
                    {"error", nullptr},
                    {"incomplete_details", nullptr},
                    {"output", document::array()},
                    {"tools", document::array()},
                    {"tool_choice", "auto"},
                    {"parallel_tool_calls", true}};
        for (const char *echoed : {"tools", "tool_choice", "parallel_tool_calls", "instructions", "max_output_tokens",
                                   "metadata", "reasoning", "temperature", "text", "top_p"}) {
            if (request.contains(echoed)) {
                response[echoed] = member(request, echoed);
            }
        }
    }

    document whole(document reply) override {
        read(reply, "message");
        return response;
    }

    std::string event(document data) override {
        if (const document &error = member(data, "error"); !error.is_null()) {
            emit("error", {{"code", text_at(error, "type")}, {"message", text_at(error, "message")}, {"error", error}});
        } else {
            read(data, "delta");
        }
        return std::exchange(events, "");
    }

  private:
    document response;
    std::string serial; // of the chat completion
    std::string events; // not yet sent
    int sequence_number = 0;
    bool is_cut_short = false;

    const item_kind *open_kind = nullptr;
    document item;
    std::string text; // of the open item

    void read(const document &chunk, const char *message_key) {
        if (response["id"].is_null()) {
            start(chunk);
        }
        if (chunk.contains("prompt_progress")) {
            emit("response.in_progress",
                 {{"response", response}, {"prompt_progress", member(chunk, "prompt_progress")}});
        }
        for (const document &choice : member(chunk, "choices")) {
            if (member(choice, "index") == 0) {
                read_message(member(choice, message_key));
                is_cut_short |= text_at(choice, "finish_reason") == "length";
            }
        }
        if (member(chunk, "usage").is_object()) {
            finish(member(chunk, "usage"), member(chunk, "timings"));
        }
    }

    void read_message(const document &message) {
        for (const auto &[kind, key] : {std::pair{&thought, "reasoning_content"}, {&answer, "content"}}) {
            const std::string piece = text_at(message, key);
            if (!piece.empty() && open_kind != kind) {
                open(*kind, serial + std::to_string(response["output"].size()), "");
            }
            append(piece);
        }
        for (const document &tool_call : member(message, "tool_calls")) {
            const document &function = member(tool_call, "function");
            if (!text_at(function, "name").empty()) {
                open(call, text_at(tool_call, "id"), text_at(function, "name"));
            }
            append(text_at(function, "arguments"));
        }
    }

    void start(const document &chunk) {
        const std::string id = text_at(chunk, "id");
        serial = id.substr(id.find('-') + 1);
        response["id"] = "resp_" + serial;
        response["created_at"] = member(chunk, "created");
        response["model"] = member(chunk, "model");
        emit("response.created", {{"response", response}});
        emit("response.in_progress", {{"response", response}});
    }

    void finish(const document &usage, const document &timings) {
        const std::string status = is_cut_short ? "incomplete" : "completed";
        close(status);
        response["status"] = status;
        if (is_cut_short) {
            response["incomplete_details"]["reason"] = "max_output_tokens";
        } else {
            response["completed_at"] = std::time(nullptr);
        }
        response["usage"] = {{"input_tokens", member(usage, "prompt_tokens")},
                             {"output_tokens", member(usage, "completion_tokens")},
                             {"total_tokens", member(usage, "total_tokens")},
                             {"input_tokens_details", member(usage, "prompt_tokens_details")}};
        emit("response." + status, {{"response", response}, {"timings", timings}});
    }

    void open(const item_kind &kind, const std::string &id, const std::string &name) {
        close("completed");
        open_kind = &kind;
        item = {{"id", kind.id_prefix + id}, {"type", kind.type}, {"status", "in_progress"}};
        if (&kind == &call) {
            item.update({{"call_id", "call_" + id}, {"name", name}, {"arguments", ""}});
        } else if (&kind == &thought) {
            item.update({{"summary", document::array()}, {"content", document::array()}, {"encrypted_content", ""}});
        } else {
            item.update({{"role", "assistant"}, {"content", document::array()}});
        }
        emit("response.output_item.added", {{"output_index", response["output"].size()}, {"item", item}});
        if (kind.part) {
            emit_for_item("response.content_part.added", {{"part", part()}});
        }
    }

    void append(const std::string &piece) {
        if (open_kind && !piece.empty()) {
            text += piece;
            emit_text(".delta", "delta", piece);
        }
    }

    void close(const std::string &status) {
        if (!open_kind) {
            return;
        }
        emit_text(".done", open_kind->part ? "text" : "arguments", text);
        if (open_kind->part) {
            emit_for_item("response.content_part.done", {{"part", part()}});
            item["content"].push_back(part());
        } else {
            item["arguments"] = text;
        }
        item["status"] = status;
        emit("response.output_item.done", {{"output_index", response["output"].size()}, {"item", item}});
        response["output"].push_back(item);
        open_kind = nullptr;
        text.clear();
    }

    document part() const {
        document result = {{"type", open_kind->part}, {"text", text}};
        if (open_kind == &answer) {
            result.update({{"annotations", document::array()}, {"logprobs", document::array()}});
        }
        return result;
    }

    void emit_text(const char *suffix, const char *key, const std::string &value) {
        document fields = {{key, value}};
        if (open_kind == &answer) {
            fields["logprobs"] = document::array();
        }
        emit_for_item(open_kind->events + std::string(suffix), std::move(fields));
    }

    void emit_for_item(const std::string &type, document fields) {
        fields["item_id"] = item["id"];
        fields["output_index"] = response["output"].size();
        if (open_kind->part) {
            fields["content_index"] = 0;
        }
        emit(type, std::move(fields));
    }

    void emit(const std::string &type, const document &fields) {
        document data = {{"type", type}, {"sequence_number", sequence_number++}};
        data.update(fields);
        events += server_sent(data);
    }
};

} // namespace

std::unique_ptr<reply_editor> responses_editor(const document &request) {
    return std::make_unique<response_writer>(request);
}

} // namespace ambient::api
