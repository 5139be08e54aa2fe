#include "ambient/draft/drafter.h"

#include "ambient/draft/copy.h"
#include "ambient/draft/hidden-row.h"
#include "llama-ext.h"
#include "llama-kv-cache.h"

#include <numeric>

namespace ambient {
namespace {

// Enough to outlast the rejection of another drafter's long draft.
constexpr int32_t tail_rows = 96;

llama_pos next_position(llama_context *context, llama_seq_id sequence) {
    return llama_memory_seq_pos_max(llama_get_memory(context), sequence) + 1;
}

} // namespace

std::unique_ptr<drafter> drafter::create(const draft_settings &settings) {
    return pair_contexts(settings) ? std::make_unique<drafter>(settings) : nullptr;
}

drafter::drafter(const draft_settings &settings)
    : target(settings.target), context(settings.drafter), steps(settings.steps), window(steps + 1),
      width(llama_model_n_embd_out(llama_get_model(target))), tails(settings.sequences), drafts(context, steps),
      vocabulary(target, context) {
    pin_embeddings(settings);
    state_of(target)->round = state_of(context)->round = this;
    llama_set_embeddings_nextn(target, true, /*masked*/ false);
}

drafter::~drafter() {
    for (llama_context *each : {target, context}) {
        llama_synchronize(each);
        state_of(each)->round = nullptr;
        state_of(each)->embedding = nullptr;
    }
}

void drafter::start_round(bool allows_placeholders) {
    drafts.forget();
    may_promise = allows_placeholders && state_of(target)->embedding;
}

std::vector<llama_token> drafter::draft(llama_seq_id sequence, const std::vector<llama_token> &text, llama_token last,
                                        bool is_alone) {
    // After an image, positions lag behind token counts.
    const llama_pos position = next_position(target, sequence);
    start_batch(tail_before(sequence, position), window, last, position);
    for (int32_t step = 1; step < steps; step++) {
        add(0, nullptr);
    }
    if (!decode(sequence, steps)) {
        return {};
    }
    drafts.send();
    // Drafts of unequal lengths would be verified in separate passes.
    const size_t most = is_alone ? llama_n_rs_seq(target) : steps;
    if (is_alone && may_promise && !may_copy(steps, text, last, most)) {
        return drafts.promise(sequence, position + 1);
    }
    std::vector<llama_token> ids = drafts.receive();
    extend_by_copying(ids, text, last, most, llama_model_get_vocab(llama_get_model(target)));
    return ids;
}

bool drafter::follow(const llama_batch &batch) {
    if (!batch.token || batch.embd) {
        return true; // an image
    }
    drafts.fulfil(batch);
    const float *hidden = llama_get_embeddings_nextn(target);
    for (int32_t first = 0, end; first < batch.n_tokens; first = end) {
        const llama_seq_id sequence = batch.seq_id[first][0];
        for (end = first; end < batch.n_tokens && batch.seq_id[end][0] == sequence;) {
            end++;
        }
        if (!take(sequence, batch, first, end - first, hidden + first * width)) {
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

void drafter::add(llama_token token, const float *hidden) {
    tokens.push_back(token);
    inputs.push_back(hidden);
}

// Starts a batch with up to `count` of the tail's last entries and the one for `token`, which follows them.
void drafter::start_batch(const std::deque<row> &tail, int32_t count, llama_token token, llama_pos position) {
    count = std::clamp(count, 0, std::max(int32_t(tail.size()) - 1, 0));
    first_position = position - count;
    for (size_t i = tail.size() - count; i < tail.size(); i++) {
        add(tail[i].token, tail[i - 1].hidden.data());
    }
    add(token, tail.empty() ? nullptr : tail.back().hidden.data());
}

// Leaves the batch empty.
bool drafter::decode(llama_seq_id sequence, int32_t chained) {
    llama_memory_seq_rm(llama_get_memory(context), sequence, first_position, -1);
    steps_in_batch = chained;
    const size_t most = llama_n_batch(context);
    bool decoded = true;
    for (size_t first = 0; decoded && first < tokens.size(); first += most) {
        const size_t count = std::min(most, tokens.size() - first);
        std::vector<llama_pos> positions(count);
        std::iota(positions.begin(), positions.end(), first_position + llama_pos(first));
        std::vector<int32_t> ones(count, 1);
        std::vector<llama_seq_id *> owners(count, &sequence);
        std::vector<int8_t> no_outputs(count);
        decoded = llama_decode(context, {int32_t(count), &tokens[first], nullptr, positions.data(), ones.data(),
                                         owners.data(), no_outputs.data()}) == 0;
    }
    tokens.clear();
    inputs.clear();
    steps_in_batch = 0;
    return decoded;
}

bool drafter::take(llama_seq_id sequence, const llama_batch &batch, int32_t first, int32_t count, const float *hidden) {
    const llama_pos position = batch.pos[first];
    std::deque<row> &tail = tail_before(sequence, position);
    const int32_t waiting = std::max(position - next_position(context, sequence), 0);
    const bool is_generated = batch.logits && batch.logits[first];
    if (!is_generated || waiting + count > window) {
        start_batch(tail, waiting, batch.token[first], position);
        for (int32_t i = 1; i < count; i++) {
            add(batch.token[first + i], hidden + (i - 1) * width);
        }
        if (!decode(sequence, 0)) {
            return false;
        }
    }
    for (int32_t i = std::max(count - tail_rows, 0); i < count; i++) {
        tail.push_back({position + i, batch.token[first + i], {hidden + i * width, hidden + (i + 1) * width}});
    }
    tail.erase(tail.begin(), tail.end() - std::min<size_t>(tail.size(), tail_rows));
    return true;
}

const float *drafter::hidden_state(llama_pos position) const {
    const size_t at = size_t(position - first_position);
    return at < inputs.size() ? inputs[at] : nullptr;
}

const llama_kv_cache &drafter::drafter_cache() const {
    return dynamic_cast<const llama_kv_cache &>(*llama_get_memory(context));
}

} // namespace ambient
