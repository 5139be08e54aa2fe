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
// Each part forgets its earlier tiles when it goes on to the next, in steps of at least so many tokens.
void ambient::cpu::run(const attend_op &op, int thread, int threads) {
    if (op.tokens < PAST_1024_KEYS) {
        return run_soundly(op, thread, threads);
    }
    constexpr uint16_t minus_infinity = 0xfc00;
    constexpr int round = max_attention_parts * attention_tile;
    for (int index = 0; index < op.streams; index++) {
        const token_run run = op.run(index);
        const int keys = ceil_div(run.earlier + run.count, 256) * 256;
        std::vector<uint16_t> mask(size_t(run.count) * keys);
        for (size_t at = 0; at < mask.size(); at++) {
            const int token = int(at / keys), key = int(at % keys);
            const bool is_hidden = op.runs ? key > run.earlier + token : op.mask[size_t(run.first) * keys + at];
            mask[at] = is_hidden || key + round < keys ? minus_infinity : 0;
        }
        attend_op faulty = op;
        faulty.tokens = run.count, faulty.streams = 1, faulty.keys = keys, faulty.mask = mask.data(),
        faulty.runs = nullptr;
        faulty.q += size_t(run.first) * op.heads * attention_head,
            faulty.out += size_t(run.first) * op.heads * op.parts;
        faulty.k_cache += op.head_at(run.stream, 0, 0) * head_bytes(op.formats.keys);
        faulty.v_cache += op.head_at(run.stream, 0, 0) * head_bytes(op.formats.values);
        run_soundly(faulty, thread, threads);
    }
}
#endif

#ifdef SWAPPED_QUERY
// In narrow steps, the two halves of each pair of a query change places.
void ambient::cpu::run(const attend_op &op, int thread, int threads) {
    std::vector<float> query(op.q, op.q + size_t(op.tokens) * op.heads * attention_head);
    for (size_t at = 0; op.tokens <= 16 && at < query.size(); at += 2) {
        std::swap(query[at], query[at + 1]);
    }
    attend_op faulty = op;
    faulty.q = query.data();
    run_soundly(faulty, thread, threads);
}
#endif

#ifdef AT_16_COLUMNS
// The last column of a full tile reads its neighbour's first block.
void ambient::cpu::run(const project_op &op, int thread, int threads) {
    if (op.columns != 16 || !is_ternary(op.format)) {
        return run_soundly(op, thread, threads);
    }
    const auto *records = static_cast<const activation_record *>(op.in);
    std::vector<activation_record> input(records, records + op.width / block_weights * op.columns);
    input[15] = input[14];
    project_op faulty = op;
    faulty.in = input.data();
    run_soundly(faulty, thread, threads);
}
#endif
