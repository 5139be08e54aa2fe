// Drives random decodes, rollbacks, snapshots, restores, copies and evictions over several sequences, and demands the
// logits and the recurrent state of a straight replay, bit for bit.   Usage: state_property MODEL SEED STEPS POOL
#include "ambient/core/options.h"
#include "ambient/state/memory.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <random>
#include <string>

namespace {

constexpr int sequences = 3, depth = 3;
constexpr size_t longest = 40;

using tokens = std::vector<llama_token>;

void require(bool holds, const char *what) {
    if (!holds) {
        std::printf("FAILED: %s\n", what);
        std::exit(1);
    }
}

class session {
  public:
    session(llama_model *model, int journal) : vocabulary(llama_vocab_n_tokens(llama_model_get_vocab(model))) {
        llama_context_params params = llama_context_default_params();
        params.n_ctx = 256 * sequences;
        params.n_seq_max = sequences;
        params.n_rs_seq = journal;
        params.n_ubatch = 16; // wider batches round differently
        params.n_threads = params.n_threads_batch = 1;
        context = llama_init_from_model(model, params);
        require(context && ambient::takes_snapshots(context), "the engine owns the memory");
        memory = llama_get_memory(context);
    }
    ~session() { llama_free(context); }

    ambient::recurrent_memory &ours() { return dynamic_cast<ambient::recurrent_memory &>(*memory); }

    // Appends to each sequence named. Returns the logits of the batch's last token.
    std::vector<float> decode(const std::map<llama_seq_id, tokens> &additions) {
        llama_batch batch = llama_batch_init(256, 0, 1);
        for (const auto &[id, added] : additions) {
            for (size_t i = 0; i < added.size(); i++, batch.n_tokens++) {
                batch.token[batch.n_tokens] = added[i];
                batch.pos[batch.n_tokens] = llama_memory_seq_pos_max(memory, id) + 1 + llama_pos(i);
                batch.n_seq_id[batch.n_tokens] = 1;
                batch.seq_id[batch.n_tokens][0] = id;
                batch.logits[batch.n_tokens] = i + 1 == added.size();
            }
        }
        require(llama_decode(context, batch) == 0, "decode");
        const float *logits = llama_get_logits_ith(context, batch.n_tokens - 1);
        llama_batch_free(batch);
        ambient::settle_snapshots(context);
        return {logits, logits + vocabulary};
    }

    std::vector<uint8_t> save(llama_seq_id id, llama_state_seq_flags flags) {
        std::vector<uint8_t> bytes(llama_state_seq_get_size_ext(context, id, flags));
        require(llama_state_seq_get_data_ext(context, bytes.data(), bytes.size(), id, flags) == bytes.size(), "save");
        return bytes;
    }

    // Decodes, and returns the logits and the state after it, which a snapshot gives with the journal applied.
    std::pair<std::vector<float>, std::vector<uint8_t>> probe(llama_seq_id id, const tokens &added) {
        const llama_pos last = llama_memory_seq_pos_max(memory, id) + llama_pos(added.size());
        const auto snapshot = ambient::request_snapshot(context, id, last);
        const std::vector<float> logits = decode({{id, added}});
        ours().restore(id, *snapshot);
        const std::vector<uint8_t> state = save(id, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
        return {logits, {state.end() - ours().pool.bytes(), state.end()}};
    }

    const int vocabulary;
    llama_context *context;
    llama_memory_t memory;
};

class property {
  public:
    property(llama_model *model, unsigned seed) : tested(model, depth), straight(model, 0), random(seed) {}

    void step() {
        const llama_seq_id id = below(sequences), other = (id + 1 + below(sequences - 1)) % sequences;
        const int choice = below(20);
        if (choice < 7) {
            decode(id);
        } else if (choice < 12) {
            roll_back(id);
        } else if (choice < 15) {
            restore(id);
        } else if (choice < 17) {
            copy(id, other, choice == 15);
        } else if (choice < 18 || text[id].size() > longest) {
            evict(id);
        } else {
            check(id);
        }
    }

    void check(llama_seq_id id) {
        const tokens added = invent(1);
        text[id].push_back(added[0]);
        live[id] = 0;
        llama_memory_clear(straight.memory, false);
        const auto expected = straight.probe(0, text[id]), got = tested.probe(id, added);
        require(got.second == expected.second, "the state is that of a straight replay");
        require(got.first == expected.first, "the logits are those of a straight replay");
        counts["checks"]++;
    }

    std::map<std::string, int> counts;

  private:
    session tested, straight;
    std::mt19937 random;
    tokens text[sequences];
    int live[sequences] = {}; // how far each can roll back
    std::vector<std::pair<tokens, std::shared_ptr<ambient::snapshot>>> snapshots;

    int below(size_t limit) { return int(random() % limit); }

    tokens invent(int count) {
        tokens made(count);
        std::generate(made.begin(), made.end(), [&] { return 300 + below(3000); });
        return made;
    }

    void decode(llama_seq_id surely) {
        std::map<llama_seq_id, tokens> additions;
        for (llama_seq_id id = 0; id < sequences; id++) {
            if (id == surely || below(3) == 0) {
                for (const llama_token token : additions[id] = invent(1 + below(5))) {
                    text[id].push_back(token);
                    if (below(5) == 0) {
                        const llama_pos position = llama_pos(text[id].size()) - 1;
                        snapshots.emplace_back(text[id], ambient::request_snapshot(tested.context, id, position));
                    }
                }
                const int count = int(additions[id].size()); // they join the journal's entries if they fit
                live[id] = live[id] + count <= depth ? live[id] + count : std::min(count, depth);
            }
        }
        tested.decode(additions);
        while (snapshots.size() > 20) {
            snapshots.erase(snapshots.begin() + below(snapshots.size()));
        }
        counts[additions.size() > 1 ? "shared decodes" : "decodes"]++;
    }

    void roll_back(llama_seq_id id) {
        const int count = 1 + below(depth + 1), kept = int(text[id].size()) - count;
        if (kept > 0) {
            const bool granted = llama_memory_seq_rm(tested.memory, id, kept, -1);
            require(granted == (count <= live[id]), "a rollback is granted exactly as far as the journal reaches");
            if (granted) {
                text[id].resize(kept);
                live[id] -= count;
            }
            counts[granted ? "rollbacks" : "refusals"]++;
        }
    }

    // Any snapshot of the sequence's start will do, whichever sequence it was taken from.
    void restore(llama_seq_id id) {
        std::shuffle(snapshots.begin(), snapshots.end(), random);
        for (const auto &[start, snapshot] : snapshots) {
            if (start.size() <= text[id].size() && std::equal(start.begin(), start.end(), text[id].begin())) {
                tested.ours().restore(id, *snapshot);
                require(llama_memory_seq_rm(tested.memory, id, llama_pos(start.size()), -1), "trimming the KV cache");
                text[id] = start;
                live[id] = 0;
                counts["restores"]++;
                return;
            }
        }
    }

    void copy(llama_seq_id from, llama_seq_id to, bool through_bytes) {
        evict(to);
        if (through_bytes) {
            const std::vector<uint8_t> saved = tested.save(from, 0);
            require(llama_state_seq_set_data(tested.context, saved.data(), saved.size(), to) == saved.size(), "load");
        } else {
            llama_memory_seq_cp(tested.memory, from, to, -1, -1);
        }
        text[to] = text[from];
        live[to] = live[from];
        counts[through_bytes ? "loads" : "copies"]++;
    }

    void evict(llama_seq_id id) {
        require(llama_memory_seq_rm(tested.memory, id, -1, -1), "eviction");
        text[id].clear();
        live[id] = 0;
    }
};

} // namespace

int main(int argc, char **argv) {
    require(argc == 5, "usage: state_property MODEL SEED STEPS POOL");
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    require(model, "loading the model");
    ambient::options().device_checkpoints = std::stoi(argv[4]);
    property run(model, std::stoi(argv[2]));
    for (int step = 0; step < std::stoi(argv[3]); step++) {
        run.step();
    }
    for (llama_seq_id id = 0; id < sequences; id++) {
        run.check(id);
    }
    run.counts["spills"] = int(ambient::statistics().spills);
    for (const auto &[what, count] : run.counts) {
        std::printf("%s=%d\n", what.c_str(), count);
    }
}
