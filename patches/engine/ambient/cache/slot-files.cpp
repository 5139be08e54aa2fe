#include "ambient/cache/slot-files.h"

#include "ambient/tree/server.h"
#include "llama-impl.h"

#include <filesystem>

namespace ambient {
namespace {

namespace fs = std::filesystem;

// "AMSLOT", a zero and the version. The versions differ only in their hash.
uint64_t mark_of(hash_kind kind) { return kind == hash_kind::xxh3 ? 0x0200544f4c534d41 : 0x0100544f4c534d41; }
constexpr std::string_view any_mark("AMSLOT\0", 7);

// Fewer at the end of the file.
std::string bytes_at(const std::string &path, size_t offset, size_t count) {
    std::string found(count, 0);
    found.resize(std::ifstream(path, std::ios::binary).seekg(offset).read(found.data(), count).gcount());
    return found;
}

// Only upstream can tell where its part ends, and it aborts on some damage, so the mark is searched for.
size_t find_mark(const std::string &path) {
    for (size_t start = 0;; start += blob::block_bytes) {
        const std::string piece = bytes_at(path, start, blob::block_bytes + any_mark.size());
        if (const size_t at = piece.find(any_mark); at != std::string::npos) {
            return start + at;
        }
        if (piece.empty()) {
            return std::string::npos;
        }
    }
}

} // namespace

model_samples::model_samples(const std::string &weights, const std::vector<std::string> &files, hash_kind kind)
    : kind(kind), weights(sample_of(weights, kind)) {
    for (const std::string &path : files) {
        adapters.push_back(std::to_string(sample_of(path, kind)) + "*");
    }
}

void slot_appendix::pass_through(record_file &record, const std::string &path, size_t start,
                                 const model_samples &model) {
    constexpr size_t least_checkpoint_bytes = 64;
    checksum of_upstream = {0, model.kind};
    for (size_t done = 0; done < start; done += blob::block_bytes) {
        const std::string piece = bytes_at(path, done, std::min(blob::block_bytes, start - done));
        of_upstream.add(piece.data(), piece.size());
    }
    record.expect(mark_of(model.kind), "the file is damaged, or a later release wrote it");
    record.expect(model.weights, "it was saved with other weights");
    record.expect(of_upstream.value, "the file is damaged");
    record.list(adapters);
    record.list(drafter);
    const size_t count = record.length(checkpoints.size(), least_checkpoint_bytes);
    for (size_t i = 0; i < count; i++) {
        checkpoint &each = i < checkpoints.size() ? checkpoints[i] : checkpoints.emplace_back();
        record.point(each);
        record.values(each.state.values->on_host);
    }
    record.seal();
}

size_t slot_appendix::append_to(const std::string &path, size_t start, const model_samples &model,
                                const sequence_memory &memory, llama_seq_id slot) {
    if (memory.drafter && !saves_drafter_with_slot) {
        drafter.resize(llama_state_seq_get_size(memory.drafter, slot));
        llama_state_seq_get_data(memory.drafter, drafter.data(), drafter.size(), slot);
    }
    try {
        fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
        record_file record(path);
        pass_through(record, path, start, model);
        return fs::file_size(path) - start;
    } catch (const std::exception &error) {
        LLAMA_LOG_WARN("ambient: %s is saved without its checkpoints: %s\n", path.c_str(), error.what());
        std::error_code ignored;
        fs::resize_file(path, start, ignored);
        return 0;
    }
}

void slot_appendix::read(const std::string &path, const model_samples &model, const model_samples &of_version_1,
                         host_tier &tier) {
    require(fs::is_regular_file(path), "there is no such file");
    const size_t start = find_mark(path);
    if (start == std::string::npos) {
        return;
    }
    const model_samples &saver = bytes_at(path, start + any_mark.size(), 1) == "\1" ? of_version_1 : model;
    record_file record(path, start, tier, saver.kind);
    pass_through(record, path, start, saver);
    bytes = fs::file_size(path) - start - record.bytes_left();

    // Adapters are named by their samples too. All of the slot's checkpoints have the same ones.
    for (size_t i = 0; i < model.adapters.size(); i++) {
        if (const size_t at = adapters.find(saver.adapters[i]); at != std::string::npos) {
            adapters.replace(at, saver.adapters[i].size(), model.adapters[i]);
        }
    }
    for (checkpoint &each : checkpoints) {
        each.prompt = std::make_shared<prefix>(prefix{adapters, each.prompt->tokens, each.prompt->media});
    }
}

void slot_appendix::apply(const std::string &path, size_t upstream_bytes, const sequence_memory &memory,
                          llama_seq_id slot) const {
    // Anything else that follows is an appendix whose mark is damaged.
    const std::string next = bytes_at(path, upstream_bytes, 4);
    require(bytes > 0 || next.empty() || (next.size() == 4 && starts_upstream_appendix(next.data())));
    // Without its rows a drafter only guesses worse.
    if (memory.drafter) {
        llama_memory_seq_rm(llama_get_memory(memory.drafter), slot, -1, -1);
        if (!drafter.empty()) {
            llama_state_seq_set_data(memory.drafter, drafter.data(), drafter.size(), slot);
        }
    }
}

} // namespace ambient
