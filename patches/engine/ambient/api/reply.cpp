#include "ambient/api/reply.h"

#include "ambient/api/fields.h"
#include "ambient/api/limits.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <utility>

namespace ambient::api {

// Writing a value recurses, so one that is nested past the limit counts as broken.
document output::arguments() const {
    size_t deepest = 0;
    const auto measure = [&](int depth, document::parse_event_t, document &) {
        deepest = std::max(deepest, size_t(depth));
        return deepest <= deepest_nesting;
    };
    document value = document::parse(text, measure, false);
    return value.is_object() && deepest <= deepest_nesting ? std::move(value) : document();
}

document reply_writer::whole(const document &completion) {
    read(completion);
    return result;
}

std::string reply_writer::streamed(const document &chunk) {
    read(chunk);
    return std::exchange(unsent, "");
}

void reply_writer::read(const document &chunk) {
    if (chunk.contains("error")) {
        return fail(member(chunk, "error"));
    }
    if (!std::exchange(has_started, true)) {
        start(chunk);
    }
    see_chunk(chunk);
    if (chunk.contains("__verbose")) {
        end.stop_word = text_at(member(chunk, "__verbose"), "stopping_word");
    }
    for (const document &choice : member(chunk, "choices")) {
        if (member(choice, "index") == 0) {
            read_choice(choice);
        }
    }
    if (const document &usage = member(chunk, "usage"); usage.is_object()) {
        if (current) {
            close(*current, end.is_cut_short);
        }
        end.prompt_tokens = count_at(usage, "prompt_tokens").value_or(0);
        end.cached_tokens = count_at(member(usage, "prompt_tokens_details"), "cached_tokens").value_or(0);
        end.output_tokens = count_at(usage, "completion_tokens").value_or(0);
        end.timings = member(chunk, "timings");
        result = finish(end);
    }
}

void reply_writer::read_choice(const document &choice) {
    const document &message = unwrapped(unwrapped(choice, "delta"), "message");
    // The completion of a bare prompt has `text`.
    for (const auto &[kind, key] :
         {std::pair{output::thought, "reasoning_content"}, {output::answer, "content"}, {output::answer, "text"}}) {
        const std::string piece = text_at(message, key);
        if (!piece.empty() && (!current || current->is != kind)) {
            begin({kind});
        }
        append(piece);
    }
    for (const document &call : member(message, "tool_calls")) {
        const document &function = member(call, "function");
        if (!text_at(function, "name").empty()) {
            begin({output::call, "", text_at(call, "id"), text_at(function, "name")});
            end.has_calls = true;
        }
        append(text_at(function, "arguments"));
    }
    end.is_cut_short |= text_at(choice, "finish_reason") == "length";
}

void reply_writer::begin(output next) {
    if (current) {
        close(*current, false);
    }
    open(current.emplace(std::move(next)));
}

void reply_writer::append(const std::string &piece) {
    if (current && !piece.empty()) {
        current->text += piece;
        extend(*current, piece);
    }
}

std::string new_id(const char *prefix) {
    std::random_device source;
    char digits[33];
    std::snprintf(digits, sizeof digits, "%08x%08x%08x%08x", source(), source(), source(), source());
    return prefix + std::string(digits);
}

} // namespace ambient::api
