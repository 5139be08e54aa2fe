// The target's hidden state at a checkpoint, which an MTP drafter pairs with the next token: its position, then the
// row.
#pragma once

#include "llama.h"

#include <cstring>
#include <vector>

namespace ambient {

inline std::vector<uint8_t> save_hidden_row(llama_pos position, const float *row, size_t width) {
    std::vector<uint8_t> saved(sizeof position + width * sizeof(float));
    std::memcpy(saved.data(), &position, sizeof position);
    std::memcpy(saved.data() + sizeof position, row, width * sizeof(float));
    return saved;
}

// Returns the position, or -1 if `saved` holds no such row.
inline llama_pos load_hidden_row(const std::vector<uint8_t> &saved, std::vector<float> &row) {
    llama_pos position = -1;
    if (saved.size() == sizeof position + row.size() * sizeof(float)) {
        std::memcpy(&position, saved.data(), sizeof position);
        std::memcpy(row.data(), saved.data() + sizeof position, row.size() * sizeof(float));
    }
    return position;
}

} // namespace ambient
