// The checkpoints that outlive a restart. A thread keeps a folder the same as a list of them.
//
// A checkpoint is one file and each page another, named by their checksums, so shared pages are written once. The
// folder is named by all that made them. One server writes to it at a time, and others only read it as they start.
#pragma once

#include "ambient/cache/records.h"
#include "ambient/cache/sequences.h"

#include <filesystem>
#include <optional>

namespace ambient {

class LLAMA_API disk_mirror {
  public:
    struct settings {
        std::filesystem::path root;
        uint64_t identity;
        size_t most_bytes; // in all folders under the root
        bool keeps_conversations;
    };

    explicit disk_mirror(settings given);

    // Writes what is still to be written.
    ~disk_mirror();

    bool keeps(const checkpoint &each) const;

    // Passes over damaged files, and over what would take more of the host's memory.
    std::vector<checkpoint> load(const sequence_memory &memory, size_t host_bytes);

    // The first are kept if not all fit.
    void follow(std::vector<filed_checkpoint> wanted);

  private:
    using path = std::filesystem::path;

    const settings given;
    const path folder;
    int lock_file = -1;

    // The checksums of the files of pages and states, by their bytes. Only one thread at a time uses this.
    std::map<std::weak_ptr<const blob>, uint64_t, std::owner_less<>> names;
    bool has_failed = false;

    std::mutex mutex;
    std::condition_variable changed;
    std::optional<std::vector<filed_checkpoint>> pending;
    bool is_ending = false;
    std::thread writer;

    path file_of(uint64_t name, const char *extension) const;
    checkpoint read(const path &file, const sequence_memory &memory,
                    std::map<uint64_t, std::shared_ptr<const kv_page>> &pages);

    void keep_up();
    bool take_folder();
    void trim_others(size_t own_bytes) const;
    size_t write(std::vector<filed_checkpoint> wanted);
    template <typename Write>
    uint64_t file(const std::shared_ptr<const blob> &bytes, const char *extension, size_t &written, Write contents);
};

} // namespace ambient
