// The checkpoints that outlive a restart. A thread keeps a folder the same as a list of them.
//
// A checkpoint is one file and each page another, named by their tokens, so shared pages are written once. The
// folder is named by all that made them. One server writes to it at a time, and others only read it as they start.
#pragma once

#include "ambient/cache/records.h"
#include "ambient/cache/sequences.h"

#include <filesystem>
#include <list>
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

    // By their worth. Each is detached.
    using ranking = std::multimap<double, checkpoint, std::greater<>>;

    // Of the folders that no server is using, besides `own`, it deletes those that may hold conversations. Then the
    // oldest give way until the rest fit the room.
    static void trim_folders(const std::filesystem::path &root, const std::filesystem::path &own, size_t room);

    explicit disk_mirror(settings given);

    // Writes what is still to be written.
    ~disk_mirror();

    bool keeps(const checkpoint &each) const;

    // Passes over damaged files. What would take more of the host's memory stays on the disk, unloaded.
    std::vector<checkpoint> load(const sequence_memory &memory, size_t host_bytes);

    // The first are kept if not all fit. Files are deleted at once, and written as the disk's wear allows.
    void follow(ranking wanted);

    // Keeps the files of a checkpoint that the host has no more room for.
    void unload(const checkpoint &each);

    // Those that start so go with the next `follow`.
    void erase_unloaded(const prefix &start);

  private:
    using path = std::filesystem::path;

    const settings given;
    const path folder;
    int lock_file = -1;
    std::list<checkpoint> unloaded; // without pages and values
    bool has_failed = false;

    std::mutex mutex;
    std::condition_variable changed;
    std::optional<ranking> pending;
    bool is_ending = false;
    std::thread writer;

    std::vector<path> files_of(const checkpoint &each) const;
    void keep_up();
    size_t update(ranking &due, bool may_write);
    bool take_folder();
    bool delete_unlisted(ranking &due);
};

} // namespace ambient
