// Checkpoints as bytes in files. A record starts with a mark of its kind and version, and ends with a checksum.
#pragma once

#include "ambient/cache/checkpoint.h"

#include <fstream>

namespace ambient {

// Slot files of version 1 were summed with the standard library's hash.
enum class hash_kind { xxh3, standard };

// It finds damage and tells contents apart. It does not withstand a forger, so the files are their owner's alone.
struct LLAMA_API checksum {
    uint64_t value = 0;
    hash_kind kind = hash_kind::xxh3;

    void add(const void *start, size_t bytes);
};

void require(bool holds, const char *otherwise = "the file is damaged");

// Every failure throws, and a length is never trusted beyond the size of the file.
class LLAMA_API record_file {
  public:
    // Reads from `offset` on, into memory of the tier.
    record_file(const std::string &path, size_t offset, host_tier &tier, hash_kind kind = hash_kind::xxh3);

    // Appends.
    explicit record_file(const std::string &path);

    // Each of these reads its argument or writes it.
    template <typename Plain> void plain(Plain &value) { bytes(&value, sizeof value); }
    template <typename List> void list(List &values) {
        values.resize(length(values.size(), sizeof values[0]));
        bytes(values.data(), values.size() * sizeof values[0]);
    }
    void values(std::shared_ptr<const blob> &all);

    // A detached checkpoint without its pages and its state's values, and with no token after it.
    void point(checkpoint &one);

    // Of a list whose elements take at least so many bytes.
    size_t length(size_t known, size_t element_bytes);

    // What must be the same when it is read.
    void expect(uint64_t value, const char *otherwise);

    // Ends the record with its checksum.
    void seal();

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
