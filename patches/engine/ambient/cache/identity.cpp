#include "ambient/cache/identity.h"

#include "ambient/cache/records.h"
#include "ambient/core/switches.h"
#include "ambient/tree/batch.h"

#include <filesystem>
#include <stdexcept>

namespace ambient {

uint64_t sample_of(const std::string &path) {
    constexpr uint64_t samples = 1024;
    const uint64_t size = std::filesystem::file_size(path);
    checksum sum = {size};
    std::ifstream file(path, std::ios::binary);
    std::vector<char> sample(std::min<uint64_t>(size, 1024));
    for (uint64_t i = 0; i <= samples; i++) {
        file.seekg((size - sample.size()) * i / samples).read(sample.data(), sample.size());
        sum.add(sample.data(), sample.size());
    }
    return sum.value;
}

uint64_t identity_of(const sequence_memory &memory, const std::vector<std::string> &files) {
    checksum sum = {disabled_features()};
    for (const std::string &path : files) {
        const uint64_t marks[] = {sample_of(path),
                                  uint64_t(std::filesystem::last_write_time(path).time_since_epoch().count())};
        sum.add(marks, sizeof marks);
    }
    const batch_rows probe = {{1, 0, 0, false}, {2, 1, 0, false}, {3, 2, 0, true}};
    memory.clear(0);
    const bool is_decoded = decode_rows(memory.model, probe) == 0;
    const auto page = is_decoded ? memory.save_page(0, 0, int64_t(probe.size())) : nullptr;
    memory.host->wait();
    memory.clear(0);
    if (!page) {
        throw std::runtime_error("the model failed to decode");
    }
    page->rows->for_each_piece(0, page->rows->size,
                               [&](uint8_t *start, size_t, size_t bytes) { sum.add(start, bytes); });
    return sum.value;
}

} // namespace ambient
