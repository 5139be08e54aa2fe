// Reads upstream's chat completion, whole or in chunks, for the writer of another protocol's reply.
#pragma once

#include "ambient/api/document.h"

#include <optional>

namespace ambient::api {

// One of the things that a reply has in a row.
struct output {
    enum kind { thought, answer, call };

    kind is;
    std::string text = {};               // for a call, its arguments as JSON
    std::string id = {}, tool_name = {}; // of a call

    // Null unless they are whole.
    document arguments() const;
};

struct ending {
    bool is_cut_short = false, has_calls = false;
    std::string stop_word;
    int prompt_tokens = 0, cached_tokens = 0, output_tokens = 0;
    document timings;
};

// Serves one reply. A subclass is told each step, and builds both the events and the whole reply.
class reply_writer {
  public:
    virtual ~reply_writer() = default;

    document whole(const document &completion);
    // Returns what to send in place of a chunk, which may be an error.
    std::string streamed(const document &chunk);

    virtual const char *stream_type() const { return "text/event-stream"; }
    // Keeps a silent connection open.
    virtual std::string ping() const { return ":\n\n"; }

  protected:
    // `first` is the completion, or its first chunk.
    virtual void start(const document &first) = 0;
    virtual void open(const output &) {}
    virtual void extend(const output &current, const std::string &piece) = 0;
    virtual void close(const output &done, bool is_cut_short) = 0;
    // Returns the whole reply.
    virtual document finish(const ending &end) = 0;
    virtual void fail(const document &error) = 0;
    virtual void see_chunk(const document &) {}

    void send(const std::string &text) { unsent += text; }
    void send_event(const document &data) {
        send("event: " + text_at(data, "type") + "\ndata: " + to_text(data) + "\n\n");
    }

  private:
    bool has_started = false;
    std::optional<output> current;
    ending end;
    document result;
    std::string unsent;

    void read(const document &chunk);
    void read_choice(const document &choice);
    void begin(output next);
    void append(const std::string &piece);
};

// 128 random bits, since whoever knows a stored response's id can go on from it.
std::string new_id(const char *prefix);

} // namespace ambient::api
