// How the drafter's cache follows the target: each sequence's tail of hidden states, and the decodes that enter them.
#include "ambient/draft/drafter.h"
#include "ambient/state/lag.h"

#include "ambient/draft/hidden-row.h"
#include "ambient/state/bundle.h"
#include "llama-context.h"
#include "llama-ext.h"

#include <algorithm>

namespace ambient {
namespace {

// A sequence that gets no drafts has its rows entered so many at a time.
constexpr int32_t most_waiting_rows = 64;
static_assert(most_waiting_rows + narrow_columns < unsettled_tokens, "a round's drafts lag too");

// With enough to outlast the rejection of a long draft.
constexpr int32_t tail_rows = most_waiting_rows + 32;

struct bundle_context : llama_kv_cache_context, bundled {
    bundle_context(llama_kv_cache &cache, const llama_ubatch &ubatch, const std::vector<token_run> &given)
        : llama_kv_cache_context(&cache, {cells_of(given)}, {ubatch}) {
        runs = given;
    }
};

} // namespace

bool drafter::follow(batch_rows decoded) {
    if (std::any_of(decoded.begin(), decoded.end(), [](const batch_row &row) { return row.token < 0; })) {
        return true; // an image
    }
    drafts.fulfil(decoded);
    const float *hidden = llama_get_embeddings_nextn(target);
    for (size_t first = 0, end; first < decoded.size(); first = end) {
        for (end = first; end < decoded.size() && decoded[end].sequence == decoded[first].sequence;) {
            end++;
        }
        if (!take(&decoded[first], int32_t(end - first), hidden + first * width)) {
            return false;
        }
    }
    return true;
}

bool drafter::save(llama_seq_id sequence, std::vector<uint8_t> &saved) const {
    if (!tails[sequence].empty()) {
        saved = save_hidden_row(tails[sequence].back().position, tails[sequence].back().hidden.data(), width);
    }
    return !tails[sequence].empty();
}

void drafter::load(llama_seq_id sequence, const std::vector<uint8_t> &saved) {
    std::vector<float> hidden(width);
    const llama_pos position = load_hidden_row(saved, hidden);
    tails[sequence].clear();
    if (position >= 0) {
        tails[sequence].push_back({position, LLAMA_TOKEN_NULL, std::move(hidden)});
    }
}

// Makes the tail end just before `position`.
std::deque<drafter::row> &drafter::tail_before(llama_seq_id sequence, llama_pos position) {
    std::deque<row> &tail = tails[sequence];
    while (!tail.empty() && tail.back().position != position - 1) {
        tail.pop_back();
    }
    return tail;
}

int32_t drafter::waiting_rows(llama_seq_id sequence, llama_pos position) const {
    return std::max(position - 1 - drafter_cache().seq_pos_max(sequence), 0);
}

// Adds up to `count` entries from the tail to the batch, and takes them out of the cache. Returns the one for `token`,
// which follows them.
drafter::entry drafter::add_tail(llama_seq_id sequence, int32_t count, llama_token token, llama_pos position) {
    const std::deque<row> &tail = tail_before(sequence, position);
    count = std::clamp(count, 0, std::max(int32_t(tail.size()) - 1, 0));
    llama_memory_seq_rm(llama_get_memory(context), sequence, position - count, -1);
    for (size_t i = tail.size() - count; i < tail.size(); i++) {
        batch.push_back({sequence, tail[i].position, tail[i].token, tail[i - 1].hidden.data()});
    }
    return {sequence, position, token, tail.empty() ? nullptr : tail.back().hidden.data()};
}

// For a batch of one sequence. Leaves it empty.
bool drafter::decode(chain_shape chained) {
    shape = chained;
    const size_t most = llama_n_batch(context);
    bool decoded = true;
    for (size_t first = 0; decoded && first < batch.size(); first += most) {
        batch_rows rows;
        for (size_t i = first; i < std::min(first + most, batch.size()); i++) {
            rows.push_back({batch[i].token, batch[i].position, batch[i].sequence, false});
        }
        decoded = decode_rows(context, std::move(rows)) == 0;
    }
    batch.clear();
    shape = {};
    return decoded;
}

// Likewise for several. llama_decode would cut the batch up by sequence, so this does the little of it that is needed.
bool drafter::decode_bundle(chain_shape chained) {
    auto &cache = dynamic_cast<llama_kv_cache &>(*llama_get_memory(context));
    llama_batch_allocr scratch(1);
    llama_ubatch ubatch = scratch.ubatch_reserve(uint32_t(batch.size()), 1);
    ubatch.b_equal_seqs = false;
    const int32_t first_step_row = int32_t(batch.size()) - chained.steps * chained.sequences;
    std::vector<int32_t> added(tails.size());
    std::vector<token_run> runs;
    bool fits = true;
    for (int32_t i = 0; i < int32_t(batch.size()); i++) {
        entry &next = batch[i];
        ubatch.token[i] = next.token, ubatch.pos[i] = next.position, ubatch.n_seq_id[i] = 1,
        ubatch.seq_id[i] = &next.sequence;
        const int32_t cell = cells_in_order(cache, next.sequence) + added[next.sequence]++;
        if (i == 0 || i >= first_step_row || next.sequence != runs.back().stream) {
            runs.push_back({i, 0, next.sequence, cell});
        }
        runs.back().count++;
        fits = fits && cell < int32_t(cache.get_size());
    }
    if (fits) {
        context->sched_reserve();
        context->memory_update(false);
        shape = chained;
        bundle_context memory(cache, ubatch, runs);
        ggml_status status;
        fits = context->process_ubatch(ubatch, LLM_GRAPH_TYPE_DECODER_MTP, &memory, status) != nullptr;
    }
    batch.clear();
    shape = {};
    return fits;
}

// For rows of one sequence.
bool drafter::take(const batch_row *decoded, int32_t count, const float *hidden) {
    const auto [token, position, sequence, is_generated] = decoded[0];
    const int32_t waiting = waiting_rows(sequence, position);
    if (!is_generated || waiting + count > most_waiting_rows) {
        batch.push_back(add_tail(sequence, waiting, token, position));
        for (int32_t i = 1; i < count; i++) {
            batch.push_back({sequence, position + i, decoded[i].token, hidden + (i - 1) * width});
        }
        if (!decode({})) {
            return false;
        }
    }
    std::deque<row> &tail = tail_before(sequence, position);
    for (int32_t i = std::max(count - tail_rows, 0); i < count; i++) {
        tail.push_back({position + i, decoded[i].token, {hidden + i * width, hidden + (i + 1) * width}});
    }
    tail.erase(tail.begin(), tail.end() - std::min<size_t>(tail.size(), tail_rows));
    return true;
}

const float *drafter::hidden_state(llama_seq_id sequence, llama_pos position) const {
    const auto is_wanted = [&](const entry &each) { return each.sequence == sequence && each.position == position; };
    // A prompt is too long to search.
    const size_t in_prompt = batch.empty() ? 0 : size_t(position - batch[0].position);
    const auto found = in_prompt < batch.size() && is_wanted(batch[in_prompt])
                           ? batch.begin() + in_prompt
                           : std::find_if(batch.begin(), batch.end(), is_wanted);
    return found == batch.end() ? nullptr : found->hidden;
}

const llama_kv_cache &drafter::drafter_cache() const {
    return dynamic_cast<const llama_kv_cache &>(*llama_get_memory(context));
}

} // namespace ambient
