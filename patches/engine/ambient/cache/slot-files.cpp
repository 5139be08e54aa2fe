#include "ambient/cache/slot-files.h"

#include "ambient/tree/server.h"
#include "llama-impl.h"

namespace ambient {
namespace {

constexpr uint64_t mark = 0x0100544f4c534d41; // "AMSLOT" and a version

uint64_t checksum_of_start(const slot_file &file) {
    std::ifstream start(file.path, std::ios::binary);
    std::vector<char> piece(blob::block_bytes);
    checksum sum;
    for (size_t done = 0; done < file.upstream_bytes; done += piece.size()) {
        piece.resize(std::min(piece.size(), file.upstream_bytes - done));
        start.read(piece.data(), piece.size());
        sum.add(piece.data(), piece.size());
    }
    return sum.value;
}

struct appendix {
    std::string adapters;
    std::vector<uint8_t> drafter;
    std::vector<filed_checkpoint> checkpoints;

    void pass_through(record_file &record, const slot_file &file) {
        constexpr size_t least_checkpoint_bytes = 64;
        record.expect(mark, "the file is damaged, or a later release wrote it");
        record.expect(file.weights, "it was saved with other weights");
        record.expect(checksum_of_start(file), "the file is damaged");
        record.list(adapters);
        record.list(drafter);
        const size_t count = record.length(checkpoints.size(), least_checkpoint_bytes);
        for (size_t i = 0; i < count; i++) {
            record.point(i < checkpoints.size() ? checkpoints[i] : checkpoints.emplace_back());
        }
        record.seal();
    }
};

size_t bytes_after_start(const slot_file &file) { return std::filesystem::file_size(file.path) - file.upstream_bytes; }

bool has_our_part(const slot_file &file) {
    char next[4] = {};
    std::ifstream(file.path, std::ios::binary).seekg(file.upstream_bytes).read(next, sizeof next);
    return bytes_after_start(file) > 0 && !starts_upstream_appendix(next);
}

} // namespace

size_t append_to_slot_file(const slot_file &file, const sequence_memory &memory, checkpoint_store &store,
                           llama_seq_id slot) {
    appendix saved = {store.held[slot].adapters, {}, {}};
    for (const checkpoint &each : store.of_slot(slot)) {
        saved.checkpoints.push_back(filed_checkpoint::of(each));
    }
    if (memory.drafter && !saves_drafter_with_slot) {
        saved.drafter.resize(llama_state_seq_get_size(memory.drafter, slot));
        llama_state_seq_get_data(memory.drafter, saved.drafter.data(), saved.drafter.size(), slot);
    }
    try {
        std::filesystem::permissions(file.path,
                                     std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
        record_file record(file.path);
        saved.pass_through(record, file);
        return bytes_after_start(file);
    } catch (const std::exception &error) {
        LLAMA_LOG_WARN("ambient: %s is saved without its checkpoints: %s\n", file.path.c_str(), error.what());
        std::error_code ignored;
        std::filesystem::resize_file(file.path, file.upstream_bytes, ignored);
        return 0;
    }
}

size_t read_rest_of_slot_file(const slot_file &file, const sequence_memory &memory, checkpoint_store &store,
                              llama_seq_id slot) {
    appendix saved = {store.held[slot].adapters, {}, {}};
    size_t our_bytes = 0;
    if (has_our_part(file)) {
        record_file record(file.path, file.upstream_bytes, *memory.host);
        saved.pass_through(record, file);
        our_bytes = bytes_after_start(file) - record.bytes_left();
    }
    store.held[slot].adapters = saved.adapters;
    for (const filed_checkpoint &each : saved.checkpoints) {
        store.add(each.revived());
    }
    // Without its rows a drafter only guesses worse.
    if (memory.drafter) {
        llama_memory_seq_rm(llama_get_memory(memory.drafter), slot, -1, -1);
        if (!saved.drafter.empty()) {
            llama_state_seq_set_data(memory.drafter, saved.drafter.data(), saved.drafter.size(), slot);
        }
    }
    return our_bytes;
}

} // namespace ambient
