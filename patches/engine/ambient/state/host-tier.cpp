#include "ambient/state/host-tier.h"

#include "llama-impl.h"

#include <sys/mman.h>

#include <cstring>

namespace ambient {

void blob::await() const { tier->await_copy(last_copy); }

blob::~blob() {
    await();
    const std::lock_guard<std::mutex> lock(tier->mutex);
    tier->free_blocks.insert(tier->free_blocks.end(), blocks.rbegin(), blocks.rend());
}

host_tier::host_tier(ggml_backend_dev_t device) {
    const ggml_backend_reg_t backend = device ? ggml_backend_dev_backend_reg(device) : nullptr;
    if (void *function = backend ? ggml_backend_reg_get_proc_address(backend, page_locker_name) : nullptr) {
        lock_pages = reinterpret_cast<page_locker>(function);
        may_lock = !std::getenv("GGML_CUDA_NO_PINNED");
        device_type = ggml_backend_dev_buffer_type(device);
        stream.reset(ggml_backend_dev_init(device, nullptr));
    }
}

host_tier::~host_tier() {
    if (locker.joinable()) {
        std::unique_lock<std::mutex> lock(mutex);
        is_ending = true;
        lock.unlock();
        changed.notify_all();
        locker.join();
    }
    for (void *slab : slabs) {
        if (lock_pages) {
            lock_pages(slab, 0);
        }
        munmap(slab, slab_bytes);
    }
}

bool host_tier::add_slab(std::unique_lock<std::mutex> &lock) {
    lock.unlock();
    void *slab = mmap(nullptr, slab_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab != MAP_FAILED && may_lock) {
        madvise(slab, slab_bytes, MADV_HUGEPAGE);
        if (!lock_pages(std::memset(slab, 0, slab_bytes), slab_bytes) && may_lock.exchange(false)) {
            LLAMA_LOG_WARN("ambient: the host locks no more memory, so the rest of the cache is copied more slowly\n");
        }
    }
    lock.lock();
    is_exhausted = slab == MAP_FAILED;
    if (!is_exhausted) {
        for (size_t end = slab_bytes; end > 0; end -= blob::block_bytes) {
            free_blocks.push_back(static_cast<uint8_t *>(slab) + end - blob::block_bytes);
        }
        slabs.push_back(slab);
    }
    changed.notify_all();
    return !is_exhausted;
}

void host_tier::lock_ahead() {
    for (std::unique_lock<std::mutex> lock(mutex); !is_ending;) {
        if (has_free(wanted_bytes) || is_exhausted) {
            changed.wait(lock);
        } else {
            add_slab(lock);
        }
    }
}

void host_tier::keep_ready(size_t bytes) {
    const std::lock_guard<std::mutex> lock(mutex);
    wanted_bytes = bytes;
    if (!has_free(bytes) && !locker.joinable()) {
        locker = std::thread(&host_tier::lock_ahead, this);
    }
    changed.notify_all();
}

bool host_tier::is_ready(size_t bytes, std::chrono::milliseconds within) {
    keep_ready(std::max(wanted_bytes, bytes));
    std::unique_lock<std::mutex> lock(mutex);
    return changed.wait_for(lock, within, [&] { return has_free(bytes) || is_exhausted; });
}

std::shared_ptr<blob> host_tier::allocate(size_t bytes) {
    std::unique_lock<std::mutex> lock(mutex);
    while (!has_free(bytes)) {
        if (!add_slab(lock)) {
            return nullptr;
        }
    }
    std::vector<uint8_t *> blocks(free_blocks.rbegin(),
                                  free_blocks.rbegin() + blob::rounded(bytes) / blob::block_bytes);
    free_blocks.resize(free_blocks.size() - blocks.size());
    wanted_bytes -= std::min(wanted_bytes, bytes);
    return std::make_shared<blob>(shared_from_this(), std::move(blocks), bytes);
}

size_t host_tier::allocated_bytes() {
    const std::lock_guard<std::mutex> lock(mutex);
    return slabs.size() * slab_bytes;
}

// The stream can only be awaited whole.
void host_tier::await_copy(uint64_t number) {
    if (number > ended_copies) {
        const uint64_t started = started_copies;
        ggml_backend_synchronize(stream.get());
        ended_copies = started;
    }
}

template <typename Tensor, typename CopyLater, typename CopyNow>
void transfer::copy(Tensor *tensor, size_t offset, const blob &other, size_t at, size_t bytes, CopyLater later,
                    CopyNow now) {
    GGML_ASSERT(other.tier.get() == &tier && at + bytes <= other.size);
    const bool takes_stream = tier.stream && ggml_backend_buffer_get_type(tensor->buffer) == tier.device_type;
    for (size_t done = 0, piece; done < bytes; done += piece) {
        const size_t in_block = (at + done) % blob::block_bytes;
        uint8_t *start = other.blocks[(at + done) / blob::block_bytes] + in_block;
        piece = std::min(bytes - done, blob::block_bytes - in_block);
        if (takes_stream) {
            later(tier.stream.get(), tensor, start, offset + done, piece);
            other.last_copy = ++tier.started_copies;
        } else {
            now(tensor, start, offset + done, piece);
        }
    }
}

void transfer::copy_out(const ggml_tensor *tensor, size_t offset, const blob &to, size_t at, size_t bytes) {
    copy(tensor, offset, to, at, bytes, ggml_backend_tensor_get_async, ggml_backend_tensor_get);
}

void transfer::copy_in(ggml_tensor *tensor, size_t offset, const blob &from, size_t at, size_t bytes) {
    copy(tensor, offset, from, at, bytes, ggml_backend_tensor_set_async, ggml_backend_tensor_set);
}

} // namespace ambient
