// How recurrent_memory cuts a batch, and books each of its micro-batches.
#include "ambient/core/options.h"
#include "ambient/state/memory.h"
#include "llama-context.h"

namespace ambient {
namespace {

// Empty if the batch cannot be cut.
template <typename Next> std::vector<llama_ubatch> split(llama_batch_allocr &batch, Next next) {
    std::vector<llama_ubatch> ubatches;
    for (batch.split_reset(); batch.get_n_used() < batch.get_n_tokens();) {
        ubatches.push_back(next());
        if (ubatches.back().n_tokens == 0) {
            return {};
        }
    }
    return ubatches;
}

bool keeps_order(const std::vector<llama_ubatch> &ubatches, const llama_batch &batch) {
    int32_t row = 0;
    for (const llama_ubatch &ubatch : ubatches) {
        for (uint32_t i = 0; i < ubatch.n_tokens; i++, row++) {
            if (ubatch.seq_id[i][0] != batch.seq_id[row][0]) {
                return false;
            }
        }
    }
    return true;
}

// To an MTP drafter, or from some layers to one such as DFlash.
bool gives_hidden_rows(const llama_cparams &cparams) {
    const std::vector<bool> &layers = cparams.embeddings_layer_inp;
    return cparams.embeddings_nextn || std::find(layers.begin(), layers.end(), true) != layers.end();
}

} // namespace

llama_memory_context_ptr recurrent_memory::init_batch(llama_batch_allocr &batch, uint32_t n_ubatch, bool embd_all) {
    if (const auto runs =
            may_bundle() && !embd_all ? runs_of(batch.get_batch(), *get_mem_attn()) : std::vector<token_run>();
        !runs.empty()) {
        ordered_split split = split_in_order(batch, runs, int32_t(n_ubatch));
        auto context = std::make_unique<memory_context>(*this, std::move(split.cells), std::move(split.ubatches));
        context->upcoming.assign(split.runs.begin(), split.runs.end());
        context->is_whole_batch = split.runs.size() == 1;
        return context;
    }
    // Only the last micro-batch can be rolled back, so a token and its drafts must stay together.
    const uint32_t together = layout.depth > 0 ? layout.depth + 1 : 0;
    const bool separate_streams = get_mem_attn()->get_n_stream() > 1;
    std::vector<llama_ubatch> ubatches;
    if (!embd_all) {
        ubatches = split(batch, [&] { return batch.split_equal(n_ubatch, separate_streams, together); });
    }
    const bool needs_order = !orders_hidden_rows && owner && gives_hidden_rows(owner->get_cparams());
    if (embd_all || (needs_order && !keeps_order(ubatches, batch.get_batch()))) {
        ubatches = split(batch, [&] { return batch.split_seq(n_ubatch); });
    }
    auto slots = get_mem_attn()->prepare(ubatches);
    if (slots.empty() || !get_mem_recr()->prepare(ubatches)) {
        return std::make_unique<llama_memory_hybrid_context>(LLAMA_MEMORY_STATUS_FAILED_PREPARE);
    }
    const bool is_whole = ubatches.size() == 1 && keeps_order(ubatches, batch.get_batch());
    auto context = std::make_unique<memory_context>(*this, std::move(slots), std::move(ubatches));
    context->is_whole_batch = is_whole;
    return context;
}

bool memory_context::apply() {
    if (!upcoming.empty()) {
        runs = std::move(upcoming.front());
        upcoming.pop_front();
    }
    controls = memory.advance(get_ubatch(), runs);
    if (runs.empty()) {
        return llama_memory_hybrid_context::apply();
    }
    statistics().shared_passes += runs.size() > 1;
    // Upstream's recurrent memory, which keeps our positions, takes only sequences of equal lengths.
    for (const token_run &run : runs) {
        llama_ubatch alone = get_ubatch();
        alone.b_equal_seqs = alone.n_seqs = alone.n_seqs_unq = 1;
        alone.n_tokens = alone.n_seq_tokens = run.count;
        alone.pos += run.first, alone.n_seq_id += run.first, alone.seq_id += run.first;
        GGML_ASSERT(memory.get_mem_recr()->find_slot(alone));
    }
    return const_cast<llama_kv_cache_context *>(get_attn())->apply();
}

std::vector<sequence_control> recurrent_memory::advance(const llama_ubatch &ubatch, std::vector<token_run> runs) {
    copy_followers();
    const int32_t each = int32_t(ubatch.n_seq_tokens), equal_tokens = runs.empty() ? int32_t(ubatch.n_tokens) : 0;
    for (int32_t first = 0; first < equal_tokens; first += each) {
        runs.push_back({first, each, 0, 0});
    }
    std::vector<sequence_control> controls;
    for (const token_run &run : runs) {
        const int32_t first = run.first;
        const llama_seq_id id = ubatch.seq_id[first][0];
        sequence &current = sequences[id];
        const bool is_prompt =
            run.count > 1 && !ubatch.output[first + run.count - 2]; // a draft needs the logits before it
        controls.push_back({id, current.half, current.live, first, run.count, 0, {}, {}, is_prompt});
        const journal_plan plan = layout.plan(current.half, current.live, run.count, is_prompt);
        current.half = plan.half;
        current.live = run.count - plan.base_at;
        for (int32_t i = 1; i < ubatch.n_seq_id[first]; i++) {
            sequences[ubatch.seq_id[first][i]].follows = id;
        }
    }
    aim_snapshots(ubatch, controls);
    return controls;
}

} // namespace ambient
