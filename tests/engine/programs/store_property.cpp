// The store on a real memory, with every copy deferred. Its sources are compiled here, so that a sanitizer sees them
// without a build of llama.cpp.   Usage: store_property MODEL CASE SEED FOLDER
#include "deferred_copies.cpp"

#include "ambient/cache/disk.cpp"
#include "ambient/cache/records.cpp"
#include "ambient/cache/sequences.cpp"
#include "ambient/cache/store-budgets.cpp"
#include "ambient/cache/store-parking.cpp"
#include "ambient/cache/store.cpp"
#include "ambient/state/host-tier.cpp"
#include "ambient/state/pool.cpp"
#include "ambient/state/snapshots.cpp"
#include "ambient/tree/batch.h"

#include <random>

// The linker sends the store's calls of llama_kv_cache::get_cells here. Each starts a walk over a sequence's cells.
static int walks = 0;
extern "C" const llama_kv_cells &__real__ZNK14llama_kv_cache9get_cellsEi(const llama_kv_cache *, llama_seq_id);
extern "C" const llama_kv_cells &__wrap__ZNK14llama_kv_cache9get_cellsEi(const llama_kv_cache *cache, llama_seq_id id) {
    walks++;
    return __real__ZNK14llama_kv_cache9get_cellsEi(cache, id);
}

namespace {

using namespace ambient;
using namespace std::chrono_literals;
using tokens = std::vector<llama_token>;

// Every decode is one narrow run of this length, so the same tokens always give the same bits.
constexpr int piece = 16;
constexpr int slots = 3;
constexpr size_t mib = 1 << 20;

void expect(bool holds, const char *what) {
    if (!holds) {
        std::printf("FAILED: %s\n", what);
        std::exit(1);
    }
}

std::string bytes_in(const blob &values) {
    std::string all;
    values.for_each_block([&](uint8_t *start, size_t count) { all.append(start, start + count); });
    return all;
}

llama_context *context_for(llama_model *model, bool is_unified) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = 1024 * slots;
    params.n_seq_max = slots;
    params.n_ubatch = piece;
    params.n_threads = params.n_threads_batch = 1;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    params.kv_unified = is_unified;
    return llama_init_from_model(model, params);
}

// Plays the server's part.
struct rig {
    const std::unique_ptr<llama_context, decltype(&llama_free)> context;
    const sequence_memory memory;
    std::mt19937 random;
    std::vector<prefix> held = std::vector<prefix>(slots);
    std::optional<checkpoint_store> store;
    std::map<tokens, size_t> digests; // of the memory after those tokens, when they were first decoded
    std::map<std::string, int> counts;

    rig(llama_model *model, unsigned seed)
        : context(context_for(model, seed % 2 == 0), llama_free), memory(context.get(), nullptr), random(seed) {}

    int below(size_t limit) { return int(random() % limit); }

    tokens with_more(tokens text, int pieces) {
        std::generate_n(std::back_inserter(text), pieces * piece, [&] { return 300 + below(3000); });
        return text;
    }

    void start(cache_budgets budgets, const char *folder = nullptr) {
        store.reset();
        for (llama_seq_id slot = 0; slot < slots; slot++) {
            memory.clear(slot);
            held[slot] = {};
        }
        auto disk =
            folder ? std::make_unique<disk_mirror>(disk_mirror::settings{folder, 1, 4096 * mib, true}) : nullptr;
        store.emplace(memory, [this] { return held; }, budgets, std::move(disk));
    }

    std::string state_of(llama_seq_id slot) {
        constexpr auto partial = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;
        std::vector<uint8_t> saved(llama_state_seq_get_size_ext(context.get(), slot, partial));
        llama_state_seq_get_data_ext(context.get(), saved.data(), saved.size(), slot, partial);
        return {saved.end() - memory.pool->bytes(), saved.end()};
    }

    // The state, and each position's key, wherever its cell lies.
    void check(llama_seq_id slot) {
        const llama_kv_cache &cache = *hybrid_of(context.get())->get_mem_attn();
        const ggml_tensor *keys = cache.get_k_storage(cache.get_layer_ids().back());
        const char *rows = static_cast<char *>(keys->data) + (cache.get_n_stream() > 1 ? slot * keys->nb[2] : 0);
        std::string all = state_of(slot);
        for (const indexed_cell &each : cells_in(cache, slot)) {
            all.append(rows + each.index * keys->nb[1], keys->nb[1]);
        }
        const size_t digest = std::hash<std::string>()(all);
        expect(digests.emplace(held[slot].tokens, digest).first->second == digest, "the same tokens, the same memory");
    }

    void decode(llama_seq_id slot, const tokens &text) {
        batch_rows rows;
        for (int i = 0; i < piece; i++) {
            const llama_pos position = llama_pos(held[slot].size());
            held[slot].tokens.push_back(text[position]);
            rows.push_back({text[position], position, slot, i + 1 == piece});
        }
        expect(decode_rows(context.get(), rows) == 0, "decoding");
    }

    // Returns the tokens that were reused. Some places get a snapshot, and others a state that the memory saves.
    int64_t ask(llama_seq_id slot, const tokens &text, const place_map &places) {
        const auto prompt = std::make_shared<const prefix>(prefix{"", text, {}});
        const int64_t promised = store->match(slot, *prompt);
        const int64_t reused = store->restore(slot, prompt, true).tokens;
        counts["shortfalls"] += reused < promised;
        held[slot] = prompt->first(reused);
        if (reused > 0) {
            expect(digests.count(held[slot].tokens), "it restarts where a checkpoint or a prompt ended");
            check(slot);
            counts["reuses"]++;
        }
        while (held[slot].size() < prompt->size()) {
            const int64_t end = held[slot].size() + piece;
            const auto place = places.find(end);
            const bool in_decode = place != places.end() && below(4) > 0;
            const auto request = in_decode ? request_snapshot(context.get(), slot, llama_pos(end - 1)) : nullptr;
            decode(slot, text);
            if (place != places.end()) {
                settle_snapshots(context.get());
                const recurrent_state state = request ? recurrent_state{request, {}, {}} : memory.save_state(slot);
                store->insert({prompt, end, place->second, prompt->size(), state, {}});
                check(slot);
            }
        }
        check(slot);
        return reused;
    }

    void evict(llama_seq_id slot) {
        store->evict(slot);
        held[slot] = {};
    }

    void idle() {
        while (store->has_chores()) {
            transfer copies(*memory.host);
            store->do_chore(copies, 1ms);
        }
    }
};

// Conversations grow, are edited, take each other's slots, are erased and outlive restarts.
void any_history(rig &run, const char *folder) {
    const cache_budgets budgets = {5, (10 + run.below(2) * 30) * mib, true};
    run.start(budgets, folder);
    const tokens instructions = run.with_more({}, 14);
    std::vector<tokens> conversations(5, instructions);
    for (int step = 0; step < 150; step++) {
        const llama_seq_id slot = run.below(slots);
        const int choice = run.below(40);
        if (choice < 22) {
            tokens &text = conversations[run.below(conversations.size())];
            if (text.size() > 500 || run.below(5) == 0) {
                text.resize(instructions.size() + run.below((text.size() - instructions.size()) / piece + 1) * piece);
            }
            text = run.with_more(text, 2 + run.below(3));
            run.ask(slot, text,
                    {{instructions.size(), place_kind::instructions},
                     {text.size() - piece, place_kind(1 + run.below(4))},
                     {text.size(), place_kind::passing}});
        } else if (choice < 30) {
            transfer copies(*run.memory.host);
            run.store->do_chore(copies, 1ms);
            if (run.held[slot].size() > 0 && run.held[slot].size() < 600) {
                run.decode(slot, run.with_more(run.held[slot].tokens, 1));
                run.check(slot);
            }
        } else if (choice < 35) {
            run.idle();
            expect(statistics().host_bytes <= budgets.host_bytes, "the host's budget holds");
            run.counts["full"] += statistics().host_bytes + 2 * mib > budgets.host_bytes;
        } else if (choice < 37) {
            run.evict(slot);
        } else if (choice < 38) {
            run.store->erase(slot);
            run.memory.clear(slot);
            run.held[slot] = {};
        } else {
            run.idle();
            run.start(budgets, folder);
            run.counts["restarts"] += run.store->match(0, {"", run.with_more(instructions, 1), {}}) > 0;
        }
    }
    expect(run.counts["shortfalls"] == 0, "a match is what a restore gives");
    run.counts["spills"] = int(statistics().spills);
    run.counts["loads"] = int(statistics().loaded_tokens);
}

std::shared_ptr<snapshot> filled_snapshot(snapshot_pool &pool, char value) {
    auto made = std::make_shared<snapshot>(snapshot{0, 0});
    pool.provide({made});
    std::memset(ggml_backend_buffer_get_base(made->on_device.get()), value, pool.bytes());
    return made;
}

// In each of these a transfer is still open, so the wait can only be the blob's own.
void open_transfer(rig &run) {
    snapshot_pool &pool = *run.memory.pool;
    transfer copies(*run.memory.host);
    auto first = filled_snapshot(pool, 'a');
    expect(bytes_in(*pool.host_copy(copies, *first)) == std::string(pool.bytes(), 'a'),
           "a blob is read after its copy");

    pool.host_copy(copies, *first);
    const auto successor = run.memory.host->allocate(pool.bytes());
    successor->for_each_block([](uint8_t *start, size_t count) { std::memset(start, 'b', count); });
    ggml_backend_synchronize(card::stream);
    expect(bytes_in(*successor) == std::string(pool.bytes(), 'b'), "a blob is freed after its copy");

    const auto kept = first->on_host = pool.host_copy(copies, *first);
    const ggml_backend_buffer_t buffer = first->on_device.get();
    first.reset();
    expect(filled_snapshot(pool, 'c')->on_device.get() == buffer, "a buffer is reused");
    expect(bytes_in(*kept) == std::string(pool.bytes(), 'a'), "a buffer is reused after its copy");
}

// The longer one claims more journal entries than this memory has, as after a restart with shorter drafts.
void unfit_checkpoint(rig &run) {
    run.start({8, 64 * mib, true});
    const tokens text = run.with_more({}, 4), next = run.with_more(text, 1);
    run.ask(0, text, {{2 * piece, place_kind::lasting}});
    recurrent_state unfit = run.memory.save_state(0);
    unfit.framing.end()[-4] = 9;
    run.store->insert({std::make_shared<prefix>(run.held[0]), 4 * piece, place_kind::boundary, 4 * piece, unfit, {}});
    run.evict(0);
    expect(run.store->match(1, {"", next, {}}) == 4 * piece, "the unfit one is the longest");
    expect(run.ask(1, next, {}) == 2 * piece, "the next shorter checkpoint serves");
    expect(!run.store->contains({"", text, {}}, 4 * piece), "the unfit one is gone");
}

void long_context(rig &run) {
    run.start({8, 64 * mib, true});
    const auto walks_to_save = [&](int pages) {
        const tokens text = run.with_more({}, pages * kv_page::most_tokens / piece);
        run.ask(0, text, {{text.size(), place_kind::passing}});
        walks = 0;
        run.evict(0);
        expect(run.store->match(0, {"", run.with_more(text, 1), {}}) == int64_t(text.size()), "it is saved");
        return walks;
    };
    const int of_one = walks_to_save(1);
    expect(of_one > 0 && walks_to_save(4) == of_one, "the cells are not walked for each page");
}

} // namespace

int main(int argc, char **argv) {
    expect(argc == 5, "usage: store_property MODEL CASE SEED FOLDER");
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    expect(model, "loading the model");
    const unsigned seed = std::stoi(argv[3]);
    options().device_checkpoints = 1 + seed % 3 * 3;
    const std::map<std::string, std::function<void(rig &)>> cases = {
        {"history", [&](rig &run) { any_history(run, argv[4]); }},
        {"transfer", open_transfer},
        {"unfit", unfit_checkpoint},
        {"long", long_context},
    };
    {
        rig run(model, seed);
        cases.at(argv[2])(run);
        for (const auto &[what, count] : run.counts) {
            std::printf("%s=%d\n", what.c_str(), count);
        }
    }
    llama_model_free(model);
}
