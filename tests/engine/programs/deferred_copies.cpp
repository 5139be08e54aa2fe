// Stands in for a card under the host tier, which then takes the same path as with CUDA. No copy on the tier's stream
// is made until it is awaited, and the process aborts if memory was used in a way that a real copy would not survive.
//
// MOST_PASSES limits the graphs that may run beside one copy, and LOCKABLE_MIB what the host can lock.
#include "ambient/ops/locking.h"
#include "ggml-backend.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#define REAL(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))

namespace card {

struct copy {
    void *to;
    const char *from;
    std::string source; // as it was at the start
    long passes_left;
};

std::mutex mutex;
std::vector<copy> queue;
std::atomic<ggml_backend_t> stream;
bool expects_stream = false;
std::atomic<long> locked_mib;

long setting(const char *name) { return std::getenv(name) ? std::atol(std::getenv(name)) : 1 << 30; }

void defer(void *to, const void *from, size_t bytes, long passes) {
    const std::lock_guard<std::mutex> lock(mutex);
    const char *start = static_cast<const char *>(from);
    queue.push_back({to, start, {start, bytes}, passes});
}

bool lock_pages(void *, size_t bytes) {
    const long mib = long(bytes >> 20);
    if (locked_mib + mib > setting("LOCKABLE_MIB")) {
        return false;
    }
    if (mib > 0) {
        std::fprintf(stderr, "card: locked %ld MiB\n", locked_mib += mib);
    }
    return true;
}

} // namespace card

// A tier asks for this function, and then makes its stream.
void *ggml_backend_reg_get_proc_address(ggml_backend_reg_t backend, const char *name) {
    card::expects_stream = std::strcmp(name, ambient::page_locker_name) == 0;
    return card::expects_stream ? reinterpret_cast<void *>(ambient::page_locker(card::lock_pages))
                                : REAL(ggml_backend_reg_get_proc_address)(backend, name);
}

ggml_backend_t ggml_backend_dev_init(ggml_backend_dev_t device, const char *parameters) {
    ggml_backend_t made = REAL(ggml_backend_dev_init)(device, parameters);
    if (std::exchange(card::expects_stream, false)) {
        card::stream = made;
    } else if (made == card::stream) {
        card::stream = nullptr; // that one was freed
    }
    return made;
}

void ggml_backend_tensor_get_async(ggml_backend_t backend, const ggml_tensor *tensor, void *to, size_t at, size_t n) {
    if (backend != card::stream) {
        return REAL(ggml_backend_tensor_get_async)(backend, tensor, to, at, n);
    }
    card::defer(to, static_cast<char *>(tensor->data) + at, n, card::setting("MOST_PASSES"));
}

void ggml_backend_tensor_set_async(ggml_backend_t backend, ggml_tensor *tensor, const void *from, size_t at, size_t n) {
    if (backend != card::stream) {
        return REAL(ggml_backend_tensor_set_async)(backend, tensor, from, at, n);
    }
    card::defer(static_cast<char *>(tensor->data) + at, from, n, 0);
}

void ggml_backend_synchronize(ggml_backend_t backend) {
    if (backend != card::stream) {
        return REAL(ggml_backend_synchronize)(backend);
    }
    const std::lock_guard<std::mutex> lock(card::mutex);
    for (const card::copy &each : std::exchange(card::queue, {})) {
        if (std::memcmp(each.from, each.source.data(), each.source.size()) != 0) {
            GGML_ABORT("card: memory changed while it was being copied");
        }
        std::memcpy(each.to, each.from, each.source.size());
    }
}

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t scheduler, ggml_cgraph *graph) {
    const std::lock_guard<std::mutex> lock(card::mutex);
    for (card::copy &each : card::queue) {
        if (each.passes_left-- == 0) {
            GGML_ABORT("card: a pass ran beside a copy that should have ended");
        }
    }
    if (!card::queue.empty()) {
        std::fprintf(stderr, "card: a copy runs beside a pass\n");
    }
    return REAL(ggml_backend_sched_graph_compute_async)(scheduler, graph);
}
