#include "ambient/state/host-tier.h"

#include <sys/mman.h>

#include <cstring>

namespace ambient {

blob::~blob() {
    const std::lock_guard<std::mutex> lock(tier->mutex);
    tier->free_blocks.insert(tier->free_blocks.end(), blocks.rbegin(), blocks.rend());
}

host_tier::host_tier(ggml_backend_dev_t device) {
    const ggml_backend_reg_t backend = device ? ggml_backend_dev_backend_reg(device) : nullptr;
    if (void *function = backend ? ggml_backend_reg_get_proc_address(backend, page_locker_name) : nullptr) {
        lock_pages = reinterpret_cast<page_locker>(function);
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
    if (slab != MAP_FAILED && lock_pages) {
        madvise(slab, slab_bytes, MADV_HUGEPAGE);
        lock_pages(std::memset(slab, 0, slab_bytes), slab_bytes);
    }
    lock.lock();
    if (!(is_exhausted = slab == MAP_FAILED)) {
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

size_t host_tier::locked_bytes() {
    const std::lock_guard<std::mutex> lock(mutex);
    return slabs.size() * slab_bytes;
}

bool host_tier::takes_stream(const ggml_tensor *tensor) {
    const bool takes = stream && ggml_backend_buffer_get_type(tensor->buffer) == device_type;
    is_copying = is_copying || takes;
    return takes;
}

void host_tier::copy_out(const ggml_tensor *tensor, size_t offset, const blob &to, size_t at, size_t bytes) {
    to.for_each_piece(at, bytes, [&](uint8_t *start, size_t done, size_t piece) {
        takes_stream(tensor) ? ggml_backend_tensor_get_async(stream.get(), tensor, start, offset + done, piece)
                             : ggml_backend_tensor_get(tensor, start, offset + done, piece);
    });
}

void host_tier::copy_in(ggml_tensor *tensor, size_t offset, const blob &from, size_t at, size_t bytes) {
    from.for_each_piece(at, bytes, [&](const uint8_t *start, size_t done, size_t piece) {
        takes_stream(tensor) ? ggml_backend_tensor_set_async(stream.get(), tensor, start, offset + done, piece)
                             : ggml_backend_tensor_set(tensor, start, offset + done, piece);
    });
}

void host_tier::wait() {
    if (is_copying) {
        ggml_backend_synchronize(stream.get());
        is_copying = false;
    }
}

} // namespace ambient
