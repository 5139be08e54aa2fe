// Checkpoints as bytes in files. A record starts with a mark of its kind and version, and ends with a checksum.
#pragma once

#include "ambient/cache/checkpoint.h"

#include <fstream>
#include <string_view>

namespace ambient {

// It finds damage and tells contents apart. It does not withstand a forger, so the files are their owner's alone.
struct checksum {
    uint64_t value = 0;

    void add(const void *start, size_t bytes) {
        const uint64_t pair[] = {value, hash(start, bytes)};
        value = hash(pair, sizeof pair);
    }

  private:
    static uint64_t hash(const void *start, size_t bytes) {
        return std::hash<std::string_view>()({static_cast<const char *>(start), bytes});
    }
};

// A checkpoint as another thread may read it: nothing here changes, and all of it is on the host.
struct LLAMA_API filed_checkpoint {
    checkpoint kept; // without its state's values
    llama_pos position = 0;
    std::shared_ptr<const blob> values;

    static filed_checkpoint of(const checkpoint &source);
    checkpoint revived() const;
};

// Every failure throws, and a length is never trusted beyond the size of the file.
class LLAMA_API record_file {
  public:
    // Reads from `offset` on, into memory of the tier.
    record_file(const std::string &path, size_t offset, host_tier &tier);

    // Appends.
    explicit record_file(const std::string &path);

    // Each of these reads its argument or writes it.
    template <typename Plain> void plain(Plain &value) { bytes(&value, sizeof value); }
    template <typename List> void list(List &values) {
        values.resize(length(values.size(), sizeof values[0]));
        bytes(values.data(), values.size() * sizeof values[0]);
    }
    void values(std::shared_ptr<const blob> &all);
    void page(kv_page &one);

    // Without its pages, and with no token after it.
    void point(filed_checkpoint &one);

    // Of a list whose elements take at least so many bytes.
    size_t length(size_t known, size_t element_bytes);

    // What must be the same when it is read.
    void expect(uint64_t value, const char *otherwise);

    // Ends the record, and returns its checksum.
    uint64_t seal();

    // Of the file, after what has been read.
    size_t bytes_left() const { return left; }

  private:
    std::fstream file;
    host_tier *const tier; // null for writing
    size_t left = 0;       // to read
    checksum sum;

    void bytes(void *start, size_t count);
};

} // namespace ambient
