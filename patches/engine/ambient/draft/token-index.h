// Finds where the end of a text has occurred among some tokens. Adding a token and asking take a bounded time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace ambient {

using token_id = int32_t;
using token_list = std::vector<token_id>;

// Stands between texts, and for the rows of an image. It is never drafted.
constexpr token_id no_token = -1;

class token_index {
  public:
    // Matches are counted up to this.
    static constexpr int32_t longest_match = 32;

    const token_list &tokens() const { return all; }
    size_t size() const { return all.size(); }

    void push(token_id token) {
        reserve(all.size() + 1);
        all.push_back(token);
        link(all.size() - 1);
    }

    void truncate(size_t count) {
        for (; all.size() > count; all.pop_back()) {
            for (chain &each : chains) {
                if (all.size() > each.key) {
                    each.newest[bucket_of(each, &all.back())] = each.older.back();
                }
                each.older.pop_back();
            }
        }
    }

    // Keeps the start that both have in common, as a conversation's next prompt does.
    void assign(const token_id *first, size_t count) {
        truncate(std::mismatch(all.begin(), all.end(), first, first + count).first - all.begin());
        reserve(count);
        while (all.size() < count) {
            push(first[all.size()]);
        }
    }

    // Calls visit(place, length) for places that follow the last `length` tokens of the text. They are the newest few
    // for each length of key, and none comes twice.
    template <typename Visit> void find(const token_list &text, Visit visit) const {
        constexpr int most_places = 16;
        const token_id *end = text.data() + text.size();
        int32_t longer_key = longest_match + 1;
        for (const chain &each : chains) {
            int32_t place = all.empty() || text.size() < each.key ? 0 : each.newest[bucket_of(each, end)];
            for (int seen = 0; place > 0 && seen < most_places; seen++, place = each.older[place]) {
                const int32_t most = std::min({place, int32_t(text.size()), longer_key, longest_match});
                int32_t length = 0;
                while (length < most && all[place - 1 - length] == end[-1 - length]) {
                    length++;
                }
                if (length >= int32_t(each.key) && length < longer_key) {
                    visit(size_t(place), length);
                }
            }
            longer_key = int32_t(each.key);
        }
    }

  private:
    // The places whose last `key` tokens have the same hash, as linked lists. Place 0 has no key, and ends a list.
    struct chain {
        size_t key;
        std::vector<int32_t> newest = {}, older = {};
    };

    token_list all;
    std::array<chain, 4> chains = {{{8}, {4}, {2}, {1}}};

    static size_t bucket_of(const chain &each, const token_id *end) {
        uint64_t hash = 0;
        for (const token_id *token = end - each.key; token != end; token++) {
            hash = (hash + uint32_t(*token)) * 0x9e3779b97f4a7c15;
        }
        return (hash >> 32) & (each.newest.size() - 1);
    }

    void link(size_t place) {
        for (chain &each : chains) {
            each.older.push_back(0);
            if (place >= each.key) {
                int32_t &newest = each.newest[bucket_of(each, &all[place])];
                each.older.back() = newest;
                newest = int32_t(place);
            }
        }
    }

    void reserve(size_t count) {
        if (count <= chains[0].newest.size()) {
            return;
        }
        size_t buckets = 1024;
        while (buckets < 2 * count) {
            buckets *= 2;
        }
        for (chain &each : chains) {
            each.newest.assign(buckets, 0);
            each.older.clear();
        }
        for (size_t place = 0; place < all.size(); place++) {
            link(place);
        }
    }
};

} // namespace ambient
