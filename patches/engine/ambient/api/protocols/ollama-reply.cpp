#include "ambient/api/protocols/ollama.h"

#include "ambient/api/errors.h"

#include <chrono>

namespace ambient::api::ollama {
namespace {

struct said {
    std::string thought, answer;
    document calls = document::array();
};

document line_of(const std::string &model, route by, const said &news, bool is_done) {
    document line = {{"model", model}, {"created_at", timestamp(std::time(nullptr))}, {"done", is_done}};
    document &holder = by == route::chat ? line["message"] = {{"role", "assistant"}} : line;
    holder[by == route::chat ? "content" : "response"] = news.answer;
    if (!news.thought.empty()) {
        holder["thinking"] = news.thought;
    }
    if (!news.calls.empty()) {
        holder["tool_calls"] = news.calls;
    }
    return line;
}

int64_t nanoseconds(const document &timings, const char *milliseconds) {
    return member(timings, milliseconds).is_number() ? int64_t(1e6 * member(timings, milliseconds).get<double>()) : 0;
}

class line_writer : public reply_writer {
  public:
    line_writer(std::string model, route by) : model(std::move(model)), by(by) {}

    const char *stream_type() const override { return "application/x-ndjson"; }
    std::string ping() const override { return to_text(line_of(model, by, {}, false)) + "\n"; }

  private:
    using clock = std::chrono::steady_clock;

    std::string model;
    const route by;
    const clock::time_point asked = clock::now();
    said all;

    void start(const document &first) override { model = model.empty() ? text_at(first, "model") : model; }

    void extend(const output &current, const std::string &piece) override {
        if (current.is == output::thought) {
            all.thought += piece;
            send_line({piece, ""});
        } else if (current.is == output::answer) {
            all.answer += piece;
            send_line({"", piece});
        }
    }

    // A call is sent whole, so one that was cut short is not sent.
    void close(const output &done, bool) override {
        if (const document arguments = done.is == output::call ? done.arguments() : document(); !arguments.is_null()) {
            const document function = {{"index", all.calls.size()}, {"name", done.tool_name}, {"arguments", arguments}};
            all.calls.push_back({{"id", "call_" + done.id}, {"function", function}});
            send_line({"", "", document::array({all.calls.back()})});
        }
    }

    document finish(const ending &end) override {
        const document figures = {{"done_reason", end.is_cut_short ? "length" : "stop"},
                                  {"total_duration", std::chrono::nanoseconds(clock::now() - asked).count()},
                                  {"load_duration", 0},
                                  {"prompt_eval_count", end.prompt_tokens},
                                  {"prompt_eval_duration", nanoseconds(end.timings, "prompt_ms")},
                                  {"eval_count", end.output_tokens},
                                  {"eval_duration", nanoseconds(end.timings, "predicted_ms")},
                                  {"timings", end.timings}};
        document last = line_of(model, by, {}, true), whole = line_of(model, by, all, true);
        last.update(figures);
        whole.update(figures);
        send(to_text(last) + "\n");
        return whole;
    }

    void fail(const document &error) override { send(to_text(ollama_error(error)) + "\n"); }

    void send_line(const said &news) { send(to_text(line_of(model, by, news, false)) + "\n"); }
};

} // namespace

std::unique_ptr<reply_writer> writer(std::string model, route by) {
    return std::make_unique<line_writer>(std::move(model), by);
}

document loaded_reply(const std::string &model, route by) {
    document line = line_of(model, by, {}, true);
    line["done_reason"] = "load";
    return line;
}

} // namespace ambient::api::ollama
