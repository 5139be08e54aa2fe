// Preloaded, this stands in for one of the engine's CPU functions, and makes a mistake that a kernel could make.
#include "ambient/ops/ops.h"

#include <dlfcn.h>
#include <vector>

namespace {

// Calls the function that this one hides, which has the same symbol.
template <typename Op> void run_soundly(const Op &op, int thread, int threads) {
    using function = void (*)(const Op &, int, int);
    Dl_info ours;
    dladdr(reinterpret_cast<void *>(function(ambient::cpu::run)), &ours);
    reinterpret_cast<function>(dlsym(RTLD_NEXT, ours.dli_sname))(op, thread, threads);
}

} // namespace

#ifdef PAST_1024_KEYS
// Each part forgets its earlier tiles when it goes on to the next.
void ambient::cpu::run(const attend_op &op, int thread, int threads) {
    constexpr uint16_t minus_infinity = 0xfc00;
    constexpr int round = max_attention_parts * attention_tile;
    std::vector<uint16_t> mask(op.mask, op.mask + size_t(op.streams) * op.tokens * op.keys);
    for (size_t row = 0; row < mask.size(); row += op.keys) {
        for (int key = 0; key + round < op.keys; key++) {
            mask[row + key] = minus_infinity;
        }
    }
    attend_op faulty = op;
    faulty.mask = mask.data();
    run_soundly(faulty, thread, threads);
}
#endif

#ifdef AT_16_COLUMNS
// The last column of a full tile reads its neighbour's first block.
void ambient::cpu::run(const project_op &op, int thread, int threads) {
    std::vector<activation_record> input(op.in, op.in + op.width / block_weights * op.columns);
    if (op.columns == 16) {
        input[15] = input[14];
    }
    project_op faulty = op;
    faulty.in = input.data();
    run_soundly(faulty, thread, threads);
}
#endif
