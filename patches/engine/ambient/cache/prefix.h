// The start of a conversation, with all that a request can change about the state after it.
#pragma once

#include "llama.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace ambient {

struct prefix {
    std::string adapters;                 // those in use and their scales
    std::vector<llama_token> tokens;      // LLAMA_TOKEN_NULL for each row of an image
    std::map<int64_t, std::string> media; // each image's id and size, by its first token

    int64_t size() const { return int64_t(tokens.size()); }

    int64_t common_with(const prefix &other) const {
        if (adapters != other.adapters) {
            return 0;
        }
        const auto token = std::mismatch(tokens.begin(), tokens.end(), other.tokens.begin(), other.tokens.end()).first;
        return std::min<int64_t>(token - tokens.begin(), first_other_image(other));
    }

    // The same as common_with(other) >= count, and usually much sooner.
    bool shares(const prefix &other, int64_t count) const {
        return count <= std::min(size(), other.size()) && (count <= 0 || is_equal_for(other, count));
    }

    bool extends(const prefix &start) const { return start.size() < size() && shares(start, start.size()); }

    prefix first(int64_t count) const {
        return {adapters, {tokens.begin(), tokens.begin() + count}, {media.begin(), media.lower_bound(count)}};
    }

  private:
    int64_t first_other_image(const prefix &other) const {
        const auto [ours, theirs] = std::mismatch(media.begin(), media.end(), other.media.begin(), other.media.end());
        return std::min(ours == media.end() ? INT64_MAX : ours->first,
                        theirs == other.media.end() ? INT64_MAX : theirs->first);
    }

    bool is_equal_for(const prefix &other, int64_t count) const {
        const auto ends_agree = [&](int64_t from) {
            return std::equal(tokens.begin() + from, tokens.begin() + count, other.tokens.begin() + from);
        };
        return ends_agree(std::max<int64_t>(count - 64, 0)) && ends_agree(0) && adapters == other.adapters &&
               first_other_image(other) >= count;
    }
};

} // namespace ambient
