#include "ambient/text/tokenise.h"

#include "ambient/core/switches.h"
#include "src/llama-vocab.h"

#include <atomic>
#include <cstring>
#include <list>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace ambient {
namespace {

constexpr size_t cache_bytes = 16 << 20;
constexpr size_t longest_delimiter = 64;

constexpr int special = LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_USER_DEFINED | LLAMA_TOKEN_ATTR_UNKNOWN;

// A history is one message that grows by a line such as "[12:00:00] ...". Qwen's patterns end a piece between a line's
// end and anything but a space, so a cut there changes nothing unless a special token reaches across it.
constexpr std::string_view line_start = "\n[";

bool can_cut_lines(const llama_vocab *vocab) {
    for (llama_token token = 0; token < llama_vocab_n_tokens(vocab); token++) {
        const int attributes = llama_vocab_get_attr(vocab, token);
        if ((attributes & special) &&
            ((attributes & LLAMA_TOKEN_ATTR_LSTRIP) || std::strchr(llama_vocab_get_text(vocab, token), '\n'))) {
            return false;
        }
    }
    return vocab->get_pre_type() == LLAMA_VOCAB_PRE_TYPE_QWEN35;
}

// The tokeniser cuts a text at special tokens before anything else, so a cut just before one changes nothing. That
// fails only if the token strips the space before it, or if another special token could reach across the cut.
bool can_cut_before(const llama_vocab *vocab, llama_token token) {
    if (llama_vocab_get_attr(vocab, token) & LLAMA_TOKEN_ATTR_LSTRIP) {
        return false;
    }
    const std::string_view delimiter = llama_vocab_get_text(vocab, token);
    for (llama_token other = 0; other < llama_vocab_n_tokens(vocab); other++) {
        const std::string_view text =
            llama_vocab_get_attr(vocab, other) & special ? llama_vocab_get_text(vocab, other) : "";
        for (size_t at = other == token ? 1 : 0; at < text.size(); at++) {
            const size_t overlap = std::min(delimiter.size(), text.size() - at);
            if (text.substr(at, overlap) == delimiter.substr(0, overlap)) {
                return false;
            }
        }
        // Nor may one start inside the delimiter, and so take it apart.
        for (size_t at = 1; at < delimiter.size() && !text.empty(); at++) {
            const size_t overlap = std::min(text.size(), delimiter.size() - at);
            if (delimiter.substr(at, overlap) == text.substr(0, overlap)) {
                return false;
            }
        }
    }
    return true;
}

// Requests are tokenised on the HTTP threads.
class message_cache {
  public:
    // The special token that the prompt starts with, which in a chat starts every message; or nothing.
    std::string_view delimiter_of(const llama_vocab *vocab, const std::string &text) {
        const size_t space = std::min(text.find_first_of(" \n"), longest_delimiter);
        const auto ascii_end =
            std::find_if(text.begin(), text.begin() + std::min(space, text.size()), [](char c) { return c & 0x80; });
        const llama_tokens start = common_tokenize(vocab, std::string(text.begin(), ascii_end), false, true);
        if (start.empty() || !(llama_vocab_get_attr(vocab, start[0]) & LLAMA_TOKEN_ATTR_CONTROL)) {
            return {};
        }
        const std::lock_guard<std::mutex> lock(mutex);
        use(vocab);
        const auto [known, is_new] = is_delimiter.try_emplace(start[0]);
        if (is_new) {
            known->second = can_cut_before(vocab, start[0]);
        }
        return known->second ? llama_vocab_get_text(vocab, start[0]) : "";
    }

    void append(const llama_vocab *vocab, std::string_view message, llama_tokens &out) {
        std::unique_lock<std::mutex> lock(mutex);
        use(vocab);
        if (const auto found = index.find(message); found != index.end()) {
            entries.splice(entries.begin(), entries, found->second);
            out.insert(out.end(), entries.front().tokens.begin(), entries.front().tokens.end());
            served++;
            return;
        }
        lock.unlock();
        entry fresh = {std::string(message), {}};
        fresh.tokens = common_tokenize(vocab, fresh.text, false, true);
        fresh.tokens.shrink_to_fit();
        out.insert(out.end(), fresh.tokens.begin(), fresh.tokens.end());
        lock.lock();
        use(vocab);
        if (!index.count(message)) {
            bytes += fresh.bytes();
            entries.push_front(std::move(fresh));
            index[entries.front().text] = entries.begin();
        }
        for (; bytes > cache_bytes; entries.pop_back()) {
            bytes -= entries.back().bytes();
            index.erase(entries.back().text);
        }
    }

    std::atomic<uint64_t> served{0};
    std::atomic<bool> cuts_lines{false}; // once delimiter_of has found one

  private:
    struct entry {
        std::string text;
        llama_tokens tokens;

        size_t bytes() const { return 2 * sizeof(entry) + text.size() + tokens.size() * sizeof(llama_token); }
    };

    std::mutex mutex;
    const llama_vocab *current = nullptr;
    std::unordered_map<llama_token, bool> is_delimiter;
    std::list<entry> entries; // the most recently used first
    std::unordered_map<std::string_view, std::list<entry>::iterator> index;
    size_t bytes = 0;

    void use(const llama_vocab *vocab) {
        if (std::exchange(current, vocab) != vocab) {
            cuts_lines = can_cut_lines(vocab);
            is_delimiter.clear();
            index.clear();
            entries.clear();
            bytes = 0;
        }
    }
};

message_cache cache;

} // namespace

bool cuts_by_message(const llama_vocab *vocab) {
    return llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_BPE && !llama_vocab_get_add_eos(vocab) &&
           !llama_vocab_get_add_sep(vocab);
}

llama_tokens tokenise_by_message(const llama_vocab *vocab, const std::string &text, bool add_special,
                                 bool parse_special) {
    const bool can_cut = enabled(feature::tokenise) && parse_special && cuts_by_message(vocab);
    const std::string_view delimiter = can_cut ? cache.delimiter_of(vocab, text) : "";
    if (delimiter.empty()) {
        return common_tokenize(vocab, text, add_special, parse_special);
    }
    llama_tokens tokens = common_tokenize(vocab, "", add_special, true); // the BOS token, if any
    for (size_t start = 0, end; start < text.size(); start = end) {
        end = std::min(text.find(delimiter, start + 1), text.size());
        for (auto rest = std::string_view(text).substr(start, end - start); !rest.empty();) {
            const size_t line_end = cache.cuts_lines ? rest.find(line_start) : rest.npos;
            const std::string_view part = rest.substr(0, line_end == rest.npos ? rest.npos : line_end + 1);
            cache.append(vocab, part, tokens);
            rest.remove_prefix(part.size());
        }
    }
    return tokens;
}

uint64_t cached_messages_served() { return cache.served; }

} // namespace ambient
