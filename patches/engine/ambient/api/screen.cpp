#include "ambient/api/screen.h"

#include "ambient/api/document.h"
#include "ambient/api/door.h"
#include "ambient/server/discretion.h"
#include "ambient/server/requests/recording.h"
#include "ambient/text/constraint.h"
#include "ambient/text/marks.h"
#include "ambient/tree/wording.h"

#include <cstring>
#include <system_error>

namespace ambient::api {
namespace {

// Upstream's errors may quote all of a request.
constexpr size_t longest_error = 2048;

std::atomic<size_t> bytes_being_served{0};

class share_of_memory {
  public:
    explicit share_of_memory(size_t bytes) : bytes(bytes), total(bytes_being_served += bytes) {}
    ~share_of_memory() { bytes_being_served -= bytes; }

    bool fits() const { return bytes <= small_body_bytes || total <= most_bytes_at_once; }

  private:
    const size_t bytes, total;
};

server_http_res_ptr too_many() {
    auto reply = std::make_unique<server_http_res>();
    reply->status = 429;
    reply->headers["Retry-After"] = "1";
    reply->data = error_body(429, "the requests being served have " + std::to_string(most_bytes_at_once >> 20) +
                                      " MiB together, which is the limit; try again");
    return reply;
}

server_http_res_ptr within_limits(const server_http_context::handler_t &handler, const server_http_req &request) try {
    if (!request.body.empty()) {
        expect_private_text();
    }
    const share_of_memory share(request.body.size());
    if (!share.fits()) {
        return too_many();
    }
    check_limits(request.body);
    server_http_res_ptr reply = handler(request);
    if (reply->status == 500 && reply->data.find(constraint_failure) != std::string::npos) {
        const std::string message = text_at(member(document::parse(reply->data), "error"), "message");
        throw std::invalid_argument(message.substr(message.find(constraint_failure)));
    }
    return reply;
} catch (const std::bad_alloc &) {
    throw;
} catch (const std::system_error &) {
    throw;
} catch (const std::exception &error) {
    if (std::strstr(error.what(), wording::unparsed_reply)) {
        throw;
    }
    throw std::invalid_argument(without_marks(std::string_view(error.what()).substr(0, longest_error)));
}

} // namespace

server_http_res_ptr screened(const server_http_context::handler_t &handler, const server_http_req &request) {
    return recorded([&](const server_http_req &same) { return within_limits(handler, same); }, request);
}

} // namespace ambient::api
