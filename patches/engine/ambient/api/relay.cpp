#include "ambient/api/relay.h"

#include "ambient/api/errors.h"
#include "ambient/api/fields.h"
#include "common.h"

#include <sstream>

namespace ambient::api {
namespace {

// It keeps the rewritten request alive, because a stream refers to it.
class relayed_reply : public server_http_res {
  public:
    relayed_reply(const handler &upstream, const server_http_req &original, completion_request rewritten,
                  std::unique_ptr<reply_writer> reply_writer)
        : request(with_body(original, std::move(rewritten.body))), writer(std::move(reply_writer)),
          inner(upstream(request)) {
        content_type = inner->content_type;
        status = inner->status;
        headers = inner->headers;
        for (const auto &[name, list] : rewritten.headers) {
            headers[name] += (headers[name].empty() ? "" : ", ") + list;
        }
        if (inner->is_stream()) {
            content_type = writer ? writer->stream_type() : content_type;
            next = [this](std::string &chunk) {
                const bool has_more = inner->next(chunk);
                chunk = writer ? translated(chunk) : has_more ? std::move(chunk) : last_of_chat(chunk);
                return has_more;
            };
        } else if (writer && status == 200 && !inner->data.empty()) {
            data = to_text(writer->whole(document::parse(inner->data)));
        } else {
            data = inner->data;
        }
    }

    void on_complete() override { inner->on_complete(); }

  private:
    server_http_req request;
    std::unique_ptr<reply_writer> writer;
    server_http_res_ptr inner;

    // A chunk holds whole events, or a comment that keeps the connection open.
    std::string translated(const std::string &chunk) {
        std::istringstream lines(chunk);
        std::string events;
        for (std::string line; std::getline(lines, line);) {
            if (string_starts_with(line, "data: {")) {
                events += writer->streamed(document::parse(line.substr(line.find('{'))));
            } else if (string_starts_with(line, ":")) {
                events += writer->ping();
            }
        }
        return events;
    }

    // Only a stream's last chunk can be an error.
    std::string last_of_chat(const std::string &chunk) const {
        if (!string_starts_with(chunk, "data: {\"error\"") ||
            request.path.find("/chat/completions") == std::string::npos) {
            return chunk;
        }
        return "data: " + to_text(openai_error(document::parse(chunk.substr(chunk.find('{'))).at("error"))) + "\n\n";
    }
};

} // namespace

server_http_req with_body(const server_http_req &request, std::string body) {
    server_http_req changed = request;
    changed.body.swap(body);
    return changed;
}

server_http_res_ptr relay(const handler &upstream, const server_http_req &request, completion_request rewritten,
                          std::unique_ptr<reply_writer> writer) {
    return std::make_unique<relayed_reply>(upstream, request, std::move(rewritten), std::move(writer));
}

document answer_of(const handler &upstream, const server_http_req &request, std::string body) {
    return document::parse(upstream(with_body(request, std::move(body)))->data);
}

server_http_res_ptr json_reply(const document &body) {
    auto reply = std::make_unique<server_http_res>();
    reply->data = to_text(body);
    return reply;
}

} // namespace ambient::api
