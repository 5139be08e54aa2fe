// Page-locked host memory for what leaves the card, and a stream of its own for the copies.
//
// Locking pages takes far longer than filling them, so a thread does it ahead of need, and no block is given back.
#pragma once

#include "ambient/ops/locking.h"
#include "ggml-cpp.h"
#include "llama.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace ambient {

class host_tier;

// Bytes in blocks of a tier, which need not be adjacent. It waits for its own copies before it is read or freed.
class LLAMA_API blob {
  public:
    static constexpr size_t block_bytes = 1 << 20;

    static constexpr size_t rounded(size_t bytes) { return (bytes + block_bytes - 1) / block_bytes * block_bytes; }

    blob(std::shared_ptr<host_tier> tier, std::vector<uint8_t *> blocks, size_t size)
        : size(size), tier(std::move(tier)), blocks(std::move(blocks)) {}
    blob(const blob &) = delete;
    ~blob();

    const size_t size;

    // Returns once no copy to it or from it is running. Any thread may call this.
    void await() const;

    // Calls visit(start, bytes) for each block.
    template <typename Visit> void for_each_block(Visit visit) const {
        await();
        for (size_t done = 0; done < size; done += block_bytes) {
            visit(blocks[done / block_bytes], std::min(size - done, block_bytes));
        }
    }

  private:
    friend class transfer;

    const std::shared_ptr<host_tier> tier;
    const std::vector<uint8_t *> blocks;
    mutable std::atomic<uint64_t> last_copy{0}; // by the tier's count
};

class LLAMA_API host_tier : public std::enable_shared_from_this<host_tier> {
  public:
    // `device` may be null, or the processor.
    explicit host_tier(ggml_backend_dev_t device);
    ~host_tier();

    // Null if the host has no more memory.
    std::shared_ptr<blob> allocate(size_t bytes);

    // Has so much locked and free, soon.
    void keep_ready(size_t bytes);

    // Whether `allocate` would return at once, now or within the time.
    bool is_ready(size_t bytes, std::chrono::milliseconds within);

    size_t allocated_bytes();

  private:
    friend class blob;
    friend class transfer;

    static constexpr size_t slab_bytes = 8 * blob::block_bytes;

    page_locker lock_pages = nullptr;
    ggml_backend_buffer_type_t device_type = nullptr;
    ggml_backend_ptr stream;
    std::atomic<uint64_t> started_copies{0}, ended_copies{0};
    std::atomic<bool> may_lock{false};

    std::mutex mutex;
    std::condition_variable changed;
    std::vector<void *> slabs;
    std::vector<uint8_t *> free_blocks;
    size_t wanted_bytes = 0;
    bool is_exhausted = false, is_ending = false;
    std::thread locker;

    bool has_free(size_t bytes) const { return free_blocks.size() * blob::block_bytes >= bytes; }
    bool add_slab(std::unique_lock<std::mutex> &lock);
    void lock_ahead();
    void await_copy(uint64_t number);
};

// The only way to start copies. They have ended when it is destroyed, and until then no kernel may use their ranges.
class LLAMA_API transfer {
  public:
    explicit transfer(host_tier &tier) : tier(tier) {}
    transfer(const transfer &) = delete;
    ~transfer() { tier.await_copy(tier.started_copies); }

    void copy_out(const ggml_tensor *tensor, size_t offset, const blob &to, size_t at, size_t bytes);
    void copy_in(ggml_tensor *tensor, size_t offset, const blob &from, size_t at, size_t bytes);

  private:
    host_tier &tier;

    template <typename Tensor, typename CopyLater, typename CopyNow>
    void copy(Tensor *tensor, size_t offset, const blob &other, size_t at, size_t bytes, CopyLater later, CopyNow now);
};

} // namespace ambient
