#include "ambient/api/limits.h"

#include "ambient/api/document.h"

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace ambient::api {
namespace {

constexpr size_t most_values = 1'000'000, most_keys = 1024;
constexpr size_t any = SIZE_MAX, few_bytes = 64 << 10;

struct field_limits {
    std::string_view name;
    size_t items;      // of a list, not counting token ids
    size_t text_bytes; // of all its strings
    size_t number;
};

constexpr field_limits fields[] = {
    {"messages", 16384, any, any},
    {"input", 16384, any, any},
    {"tools", 1024, any, any},
    {"prompt", 128, any, any},
    {"documents", 2048, any, any},
    {"texts", 2048, any, any},
    {"input_extra", 2048, any, any},
    {"conversation_ids", 2048, any, any},
    {"grammar", any, 1 << 20, any},
    {"logit_bias", 262144, few_bytes, any},
    {"stop", 256, few_bytes, any},
    {"stop_sequences", 256, few_bytes, any},
    {"dry_sequence_breakers", 256, few_bytes, any},
    {"grammar_triggers", 256, few_bytes, any},
    {"preserved_tokens", 256, few_bytes, any},
    {"response_fields", 256, few_bytes, any},
    {"samplers", 32, 512, any},
    {"message_delimiters", 32, 512, any},
    {"reasoning_budget_start_tag", 32, 512, any},
    {"reasoning_budget_end_tag", 32, 512, any},
    {"reasoning_budget_end_tags", 32, 512, any},
    {"reasoning_budget_message", any, few_bytes, any},
    {"repeat_last_n", any, any, 1 << 20},
    {"dry_penalty_last_n", any, any, 1 << 20},
    {"n_probs", any, any, 128},
    {"logprobs", any, any, 128},
    {"top_logprobs", any, any, 128},
};

// The server passes these from one of its steps to the next, and trusts them.
constexpr std::string_view internal_fields[] = {"chat_parser", "chat_format", "grammar_type", "generation_prompt"};

void require_at_most(size_t count, size_t most, std::string_view subject, const char *unit) {
    if (count > most) {
        throw std::invalid_argument(std::string(subject) + " has more than " + std::to_string(most) + " " + unit +
                                    ", which is the limit");
    }
}

class inspector final : public document::json_sax_t {
  public:
    // `values` counts over the body and the JSON in its strings.
    inspector(size_t &values, bool is_body) : values(values), is_body(is_body) {}

    bool null() override { return value(); }
    bool boolean(bool) override { return value(); }
    bool binary(binary_t &) override { return value(); }
    bool number_integer(number_integer_t number) override { return number_of(double(number)); }
    bool number_unsigned(number_unsigned_t number) override { return number_of(double(number)); }
    bool number_float(number_float_t number, const string_t &) override { return number_of(number); }

    bool string(string_t &text) override {
        count_text(text);
        // A past call's arguments are JSON in a string, which the template reads.
        if (is_body && last_key == "arguments") {
            inspector inner(values, false);
            document::sax_parse(text, &inner);
        }
        return value();
    }

    bool start_object(size_t) override { return open(); }
    bool start_array(size_t) override { return open(); }
    bool end_object() override { return close(); }
    bool end_array() override { return close(); }

    bool key(string_t &name) override {
        require_at_most(++keys.back(), most_keys, "an object", "keys");
        if (is_body && keys.size() == 1) {
            start_field(name);
        } else {
            count_text(name);
        }
        last_key = name;
        return true;
    }

    bool parse_error(size_t, const std::string &, const document::exception &) override { return false; }

  private:
    size_t &values;
    const bool is_body;
    std::vector<size_t> keys; // of each open object or array
    std::string last_key;
    field_limits field = {"", any, any, any};
    size_t items = 0, text_bytes = 0; // of the field

    void start_field(std::string_view name) {
        if (std::count(std::begin(internal_fields), std::end(internal_fields), name) > 0) {
            throw std::invalid_argument(std::string(name) + " is the server's own field; leave it out");
        }
        const auto found =
            std::find_if(std::begin(fields), std::end(fields), [&](const auto &each) { return each.name == name; });
        field = found == std::end(fields) ? field_limits{"", any, any, any} : *found;
        items = text_bytes = 0;
    }

    void count_text(const std::string &text) {
        require_at_most(text_bytes += text.size(), field.text_bytes, field.name, "bytes of text");
    }

    bool value(bool is_item = true) {
        require_at_most(++values, most_values, "the request", "values");
        require_at_most(items += is_item && keys.size() == 2, field.items, field.name, "items");
        return true;
    }

    bool number_of(double number) {
        // A number that is far below zero would wrap around.
        if (field.number != any && (number > double(field.number) || number < -1)) {
            throw std::invalid_argument(std::string(field.name) + " must be a count of at most " +
                                        std::to_string(field.number) + ", which is the limit");
        }
        return value(false);
    }

    bool open() {
        value();
        keys.push_back(0);
        require_at_most(keys.size(), deepest_nesting, "the request", "levels of nesting");
        return true;
    }

    bool close() {
        keys.pop_back();
        return true;
    }
};

} // namespace

void check_limits(const std::string &body) {
    size_t values = 0;
    inspector reader(values, true);
    document::sax_parse(body, &reader);
}

} // namespace ambient::api
