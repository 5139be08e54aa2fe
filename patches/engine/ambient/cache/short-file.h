// llama.cpp reads past the end of a saved slot that was cut short, and then aborts.
#pragma once

#include <cstddef>
#include <stdexcept>

namespace ambient {

inline void refuse_short_file(size_t bytes_read, size_t bytes_there) {
    if (bytes_read > bytes_there) {
        throw std::runtime_error("the file is cut short");
    }
}

} // namespace ambient
