#include "ambient/api/protocols/responses.h"

#include "ambient/api/errors.h"
#include "ambient/api/fields.h"

#include <algorithm>
#include <ctime>

namespace ambient::api::responses {
namespace {

// The names that differ between the kinds of output item.
struct item_kind {
    const char *type, *id_prefix;
    const char *events; // that carry its text, if any do
    const char *field;  // that holds its text
    const char *part;   // that holds that field, except in a call
};

constexpr item_kind thought{"reasoning", "rs_", "response.reasoning_text", "text", "reasoning_text"};
constexpr item_kind answer{"message", "msg_", "response.output_text", "text", "output_text"};
constexpr item_kind function_call{"function_call", "fc_", "response.function_call_arguments", "arguments", nullptr};
constexpr item_kind custom_call{"custom_tool_call", "ctc_", "response.custom_tool_call_input", "input", nullptr};
constexpr item_kind search_call{"tool_search_call", "tsc_", nullptr, "arguments", nullptr};

class response_writer : public reply_writer {
  public:
    response_writer(document request, std::vector<tool> tools, response_store &store, token_counter count_tokens)
        : tools(std::move(tools)), store(store), count_tokens(std::move(count_tokens)), input(take(request, "input")),
          is_streamed(member(request, "stream") == true) {
        response = {{"id", new_id("resp_")},
                    {"object", "response"},
                    {"created_at", std::time(nullptr)},
                    {"model", text_at(request, "model")},
                    {"status", "in_progress"},
                    {"error", nullptr},
                    {"incomplete_details", nullptr},
                    {"output", document::array()},
                    {"store", member(request, "store") != false},
                    {"tools", document::array()},
                    {"tool_choice", "auto"},
                    {"parallel_tool_calls", true}};
        for (const char *echoed : {"tools", "tool_choice", "parallel_tool_calls", "instructions", "max_output_tokens",
                                   "metadata", "previous_response_id", "reasoning", "temperature", "text", "top_p"}) {
            if (request.contains(echoed)) {
                response[echoed] = std::move(request[echoed]);
            }
        }
    }

  private:
    const std::vector<tool> tools;
    response_store &store;
    const token_counter count_tokens;
    const document input;
    const bool is_streamed;

    document response, item;
    const item_kind *kind = nullptr; // of the open item
    int sequence_number = 0, thought_tokens = 0;

    void start(const document &first) override {
        response["model"] = member(first, "model");
        emit("response.created", {{"response", response}});
        emit("response.in_progress", {{"response", response}});
    }

    void see_chunk(const document &chunk) override {
        if (chunk.contains("prompt_progress")) {
            emit("response.in_progress",
                 {{"response", response}, {"prompt_progress", member(chunk, "prompt_progress")}});
        }
    }

    void open(const output &made) override {
        if (made.is == output::call) {
            open_call(made);
        } else if (made.is == output::thought) {
            begin_item(thought, {{"summary", document::array()}, {"content", document::array()}});
        } else {
            begin_item(answer, {{"role", "assistant"}, {"content", document::array()}});
        }
        emit("response.output_item.added", {{"output_index", response["output"].size()}, {"item", item}});
        if (kind->part) {
            emit_for_item("response.content_part.added", {{"part", part_with("")}});
        }
    }

    void open_call(const output &made) {
        const auto found =
            std::find_if(tools.begin(), tools.end(), [&](const tool &each) { return each.name() == made.tool_name; });
        const tool called = found == tools.end() ? tool{made.tool_name, "", {}} : *found;
        const std::string call_id = "call_" + made.id;
        if (called.is == tool::search) {
            return begin_item(search_call,
                              {{"call_id", call_id}, {"execution", "client"}, {"arguments", document::object()}});
        }
        begin_item(called.is == tool::custom ? custom_call : function_call,
                   {{"call_id", call_id}, {"name", called.own_name}});
        item[kind->field] = "";
        if (!called.space.empty()) {
            item["namespace"] = called.space;
        }
    }

    void begin_item(const item_kind &next, const document &fields) {
        kind = &next;
        item = {{"id", new_id(kind->id_prefix)}, {"type", kind->type}, {"status", "in_progress"}};
        item.update(fields);
    }

    // The other two calls are known only once their JSON is whole.
    void extend(const output &, const std::string &piece) override {
        if (kind != &custom_call && kind != &search_call) {
            emit_text(".delta", "delta", piece);
        }
    }

    void close(const output &done, bool is_cut_short) override {
        std::string text = done.text;
        if (kind == &custom_call) {
            text = text_at(done.arguments(), "input");
            emit_text(".delta", "delta", text);
        }
        if (kind->events) {
            emit_text(".done", kind->field, text);
        }
        if (kind->part) {
            emit_for_item("response.content_part.done", {{"part", part_with(text)}});
            item["content"].push_back(part_with(text));
        } else if (kind->events) {
            item[kind->field] = text;
        } else if (const document arguments = done.arguments(); !arguments.is_null()) {
            item[kind->field] = arguments;
        }
        thought_tokens += kind == &thought ? count_tokens(text) : 0;
        item["status"] = is_cut_short ? "incomplete" : "completed";
        emit("response.output_item.done", {{"output_index", response["output"].size()}, {"item", item}});
        response["output"].push_back(std::move(item));
    }

    document finish(const ending &end) override {
        const std::string status = end.is_cut_short ? "incomplete" : "completed";
        response["status"] = status;
        if (end.is_cut_short) {
            response["incomplete_details"]["reason"] = "max_output_tokens";
        } else {
            response["completed_at"] = std::time(nullptr);
        }
        const document cache = {{"cached_tokens", end.cached_tokens},
                                {"cache_write_tokens", end.prompt_tokens - end.cached_tokens}};
        response["usage"] = {
            {"input_tokens", end.prompt_tokens},
            {"input_tokens_details", cache},
            {"output_tokens", end.output_tokens},
            {"output_tokens_details", {{"reasoning_tokens", std::min(thought_tokens, end.output_tokens)}}},
            {"total_tokens", end.prompt_tokens + end.output_tokens}};
        if (response["store"] == true) {
            remember(response, input, store);
        }
        emit("response." + status, {{"response", response}, {"timings", end.timings}});
        response["timings"] = end.timings;
        return response;
    }

    void fail(const document &error) override {
        const char *code = member(error, "code") == 400 ? "invalid_prompt" : "server_error";
        const document cause = {{"code", code}, {"message", text_at(error, "message")}};
        document fields = cause;
        // The official library raises an event's `error`.
        fields.update({{"param", nullptr}, {"error", openai_error(error)["error"]}});
        emit("error", fields);
        response.update({{"status", "failed"}, {"error", cause}});
        emit("response.failed", {{"response", response}});
    }

    document part_with(const std::string &text) const {
        document result = {{"type", kind->part}, {"text", text}};
        if (kind == &answer) {
            result.update({{"annotations", document::array()}, {"logprobs", document::array()}});
        }
        return result;
    }

    void emit_text(const char *suffix, const char *key, const std::string &value) {
        document fields = {{key, value}};
        if (kind == &answer) {
            fields["logprobs"] = document::array();
        }
        emit_for_item(kind->events + std::string(suffix), std::move(fields));
    }

    void emit_for_item(const std::string &type, document fields) {
        fields["item_id"] = item["id"];
        fields["output_index"] = response["output"].size();
        if (kind->part) {
            fields["content_index"] = 0;
        }
        emit(type, fields);
    }

    void emit(const std::string &type, const document &fields) {
        if (is_streamed) {
            document data = {{"type", type}, {"sequence_number", sequence_number++}};
            data.update(fields);
            send_event(data);
        }
    }
};

} // namespace

std::unique_ptr<reply_writer> writer(document request, std::vector<tool> tools, response_store &store,
                                     token_counter count_tokens) {
    return std::make_unique<response_writer>(std::move(request), std::move(tools), store, std::move(count_tokens));
}

} // namespace ambient::api::responses
