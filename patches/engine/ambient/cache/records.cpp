#include "ambient/cache/records.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <stdexcept>

namespace ambient {
namespace {

void require(bool holds, const char *otherwise = "the file is damaged") {
    if (!holds) {
        throw std::runtime_error(otherwise);
    }
}

} // namespace

filed_checkpoint filed_checkpoint::of(const checkpoint &source) {
    filed_checkpoint filed = {source, source.state.values->position, source.state.values->on_host};
    filed.kept.state.values = nullptr;
    return filed;
}

checkpoint filed_checkpoint::revived() const {
    checkpoint whole = kept;
    whole.state.values = std::make_shared<snapshot>(snapshot{0, position, 0, nullptr, values});
    return whole;
}

record_file::record_file(const std::string &path, size_t offset, host_tier &tier)
    : file(path, std::ios::in | std::ios::binary), tier(&tier), left(std::filesystem::file_size(path)) {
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

uint64_t record_file::seal() {
    const uint64_t value = sum.value;
    expect(value, "the file is damaged");
    if (!tier && !file.flush()) {
        throw std::runtime_error(std::strerror(errno));
    }
    return value;
}

void record_file::values(std::shared_ptr<const blob> &all) {
    const size_t size = length(all ? all->size : 0, 1);
    if (tier) {
        require(bool(all = tier->allocate(size)), "the host has no memory for it");
    }
    all->for_each_piece(0, size, [&](uint8_t *start, size_t, size_t piece) { bytes(start, piece); });
}

void record_file::page(kv_page &one) {
    list(one.cells);
    values(one.rows);
}

void record_file::point(filed_checkpoint &one) {
    checkpoint &kept = one.kept;
    prefix text = tier ? prefix() : kept.prompt->first(kept.tokens);
    list(text.adapters);
    list(text.tokens);
    std::vector<std::pair<int64_t, std::string>> media(text.media.begin(), text.media.end());
    media.resize(length(media.size(), 2 * sizeof(int64_t)));
    for (auto &[first, id] : media) {
        plain(first);
        list(id);
    }
    int64_t telling_tokens = std::min(kept.telling_tokens, kept.tokens);
    plain(telling_tokens);
    plain(kept.kind);
    plain(one.position);
    list(kept.state.framing);
    list(kept.state.of_drafter);
    values(one.values);
    if (tier) {
        require(text.size() > 0 && one.position >= 0);
        text.media = {media.begin(), media.end()};
        kept.tokens = text.size(), kept.telling_tokens = telling_tokens;
        kept.prompt = std::make_shared<prefix>(std::move(text));
    }
}

} // namespace ambient
