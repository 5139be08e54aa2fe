#include "ambient/api/protocols/responses.h"

#include "ambient/api/errors.h"
#include "ambient/api/fields.h"
#include "ambient/api/limits.h"
#include "common.h"

namespace ambient::api::responses {
namespace {

constexpr const char *why_gone =
    ". The server forgets the responses that were used longest ago, and all when it stops; "
    "send the conversation's items themselves";

bool is_reference(const document &item) {
    const std::string type = text_at(item, "type");
    return type == "item_reference" || (type.empty() && item.contains("id") && !item.contains("role"));
}

bool is_response_id(const std::string &id) { return string_starts_with(id, "resp_"); }

} // namespace

void recall(document &body, response_store &store) {
    if (member(body, "input").is_string()) {
        body["input"] = document::array({{{"role", "user"}, {"content", take(body, "input")}}});
    }
    const std::string previous = optional_text(body, "previous_response_id");
    if (previous.empty() || body.contains("input")) {
        required_list(body, "input");
    }
    // What is recalled counts against the limits as if it had been sent.
    size_t recalled_bytes = 0;
    const auto fetch = [&](const std::string &id) {
        const std::shared_ptr<const std::string> text = store.find(id);
        recalled_bytes += text ? text->size() : 0;
        if (recalled_bytes > most_body_bytes) {
            throw std::invalid_argument("with its stored items, " + too_large());
        }
        return text ? document::parse(*text) : document();
    };
    document items = document::array();
    if (!previous.empty()) {
        document kept = is_response_id(previous) ? fetch(previous) : document();
        if (kept.is_null()) {
            throw std::invalid_argument(previous_response_gone + std::string(why_gone));
        }
        items = take(kept, "input");
        items.insert(items.end(), kept["response"]["output"].begin(), kept["response"]["output"].end());
    }
    for (document &item : take(body, "input")) {
        if (is_reference(item)) {
            const std::string id = required_text(item, "id");
            item = is_response_id(id) ? document() : fetch(id);
            if (item.is_null()) {
                throw std::invalid_argument("the item_reference " + to_text(id) + " is not found" + why_gone);
            }
        }
        items.push_back(std::move(item));
    }
    if (recalled_bytes > 0) {
        check_limits("{\"input\":" + to_text(items) + "}");
    }
    body["input"] = std::move(items);
}

void remember(const document &response, const document &input, response_store &store) {
    std::string text = "{\"input\":" + to_text(input) + ",\"response\":" + to_text(response) + "}";
    text.shrink_to_fit();
    store.insert(text_at(response, "id"), std::move(text));
    for (const document &item : member(response, "output")) {
        store.insert(text_at(item, "id"), to_text(item));
    }
}

document stored(const std::string &id, response_store &store) {
    const std::shared_ptr<const std::string> text = is_response_id(id) ? store.find(id) : nullptr;
    return text ? document::parse(*text).at("response") : document();
}

void forget(const document &response, response_store &store) {
    store.erase(text_at(response, "id"));
    for (const document &item : member(response, "output")) {
        store.erase(text_at(item, "id"));
    }
}

} // namespace ambient::api::responses
