#include "ambient/cache/records.h"

#include "ambient/tree/xxhash.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <stdexcept>

namespace ambient {

void checksum::add(const void *start, size_t bytes) {
    const auto hash = [&](const void *from, size_t count) -> uint64_t {
        return kind == hash_kind::xxh3 ? XXH3_64bits(from, count)
                                       : std::hash<std::string_view>()({static_cast<const char *>(from), count});
    };
    const uint64_t pair[] = {value, hash(start, bytes)};
    value = hash(pair, sizeof pair);
}

void require(bool holds, const char *otherwise) {
    if (!holds) {
        throw std::runtime_error(otherwise);
    }
}

record_file::record_file(const std::string &path, size_t offset, host_tier &tier, hash_kind kind)
    : file(path, std::ios::in | std::ios::binary), tier(&tier), left(std::filesystem::file_size(path)), sum{0, kind} {
    require(offset <= left && file.seekg(offset));
    left -= offset;
}

record_file::record_file(const std::string &path) : file(path, std::ios::app | std::ios::binary), tier(nullptr) {
    require(file.is_open(), std::strerror(errno));
}

void record_file::bytes(void *start, size_t count) {
    if (tier) {
        require(count <= left && file.read(static_cast<char *>(start), count));
        left -= count;
    } else if (!file.write(static_cast<const char *>(start), count)) {
        throw std::runtime_error(std::strerror(errno));
    }
    sum.add(start, count);
}

size_t record_file::length(size_t known, size_t element_bytes) {
    uint64_t count = known;
    plain(count);
    require(!tier || count <= left / element_bytes);
    return count;
}

void record_file::expect(uint64_t value, const char *otherwise) {
    uint64_t found = value;
    plain(found);
    require(found == value, otherwise);
}

void record_file::seal() {
    expect(sum.value, "the file is damaged");
    if (!tier && !file.flush()) {
        throw std::runtime_error(std::strerror(errno));
    }
}

void record_file::values(std::shared_ptr<const blob> &all) {
    const size_t size = length(all ? all->size : 0, 1);
    if (tier) {
        all = tier->allocate(size);
        require(all != nullptr, "the host has no memory for it");
    }
    all->for_each_block([&](uint8_t *start, size_t count) { bytes(start, count); });
}

void record_file::point(checkpoint &one) {
    prefix text = tier ? prefix() : one.prompt->first(one.tokens);
    list(text.adapters);
    list(text.tokens);
    std::vector<std::pair<int64_t, std::string>> media(text.media.begin(), text.media.end());
    media.resize(length(media.size(), 2 * sizeof(int64_t)));
    for (auto &[first, id] : media) {
        plain(first);
        list(id);
    }
    int64_t telling_tokens = std::min(one.telling_tokens, one.tokens);
    llama_pos position = tier ? 0 : one.state.values->position;
    plain(telling_tokens);
    plain(one.kind);
    plain(position);
    list(one.state.framing);
    list(one.state.of_drafter);
    if (tier) {
        require(text.size() > 0 && position >= 0);
        text.media = {media.begin(), media.end()};
        one.tokens = text.size();
        one.telling_tokens = telling_tokens;
        one.prompt = std::make_shared<prefix>(std::move(text));
        one.state.values = std::make_shared<snapshot>(snapshot{0, position});
    }
}

} // namespace ambient
