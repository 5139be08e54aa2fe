// Takes snapshots while another program takes and frees the device's memory. The pool must leave its headroom, and
// lose no snapshot.   Usage: pool_property SEED
#include "ambient/core/options.h"
#include "ambient/state/pool.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <random>

namespace {

using namespace ambient;

constexpr size_t floats = 64, bytes = floats * sizeof(float), capacity = 4;

void require(bool holds, const char *what) {
    if (!holds) {
        std::printf("FAILED: %s\n", what);
        std::exit(1);
    }
}

float *contents(snapshot &taken) {
    void *start = taken.on_device ? ggml_backend_buffer_get_base(taken.on_device.get()) : nullptr;
    if (!start) {
        taken.on_host->for_each_block([&](uint8_t *only, size_t) { start = only; });
    }
    return static_cast<float *>(start);
}

} // namespace

int main(int argc, char **argv) {
    require(argc == 2, "usage: pool_property SEED");
    std::mt19937 random(std::atoi(argv[1]));
    size_t available = 0; // to this process
    std::unique_ptr<snapshot_pool> pool;
    const auto free_bytes = [&] { return available - std::min(available, pool->device_bytes()); };
    const ggml_backend_buffer_type_t host = ggml_backend_cpu_buffer_type();
    pool = std::make_unique<snapshot_pool>(pool_memory{host, host, free_bytes, std::make_shared<host_tier>(nullptr)},
                                           floats, capacity);

    std::map<llama_pos, std::shared_ptr<snapshot>> held;
    int starved = 0, full = 0;
    for (llama_pos next = 0; next < 2000;) {
        const size_t room = random() % 8; // in snapshots
        available = random() % 4 == 0 ? 0 : snapshot_pool::headroom_bytes + room * bytes;
        std::vector<std::shared_ptr<snapshot>> wanted(1 + random() % 3);
        for (auto &entry : wanted) {
            held[next] = entry = std::make_shared<snapshot>(snapshot{0, next, 0, nullptr, nullptr});
            next++;
        }
        pool->provide(wanted);
        require(pool->device_bytes() <= (available ? room * bytes : 0), "the headroom is left");
        for (const auto &entry : wanted) {
            require(bool(entry->on_device), "kernels have somewhere to write");
            std::fill_n(contents(*entry), floats, float(entry->position));
        }
        wanted.clear();
        pool->settle();
        require(pool->device_bytes() <= capacity * bytes, "the pool is within its size");
        if (snapshot *leaving = random() % 2 ? pool->next_to_mirror() : nullptr) {
            transfer copies(*pool->memory.host);
            leaving->on_host = pool->host_copy(copies, *leaving);
        }
        starved += pool->device_bytes() == 0;
        full += pool->device_bytes() == capacity * bytes;
        for (const auto &[position, entry] : held) {
            require(std::count(contents(*entry), contents(*entry) + floats, float(position)) == floats, "none is lost");
        }
        while (held.size() > random() % 12) {
            held.erase(std::next(held.begin(), random() % held.size()));
        }
    }
    std::printf("starved=%d\nfull=%d\nspills=%d\n", starved, full, int(statistics().spills));
}
