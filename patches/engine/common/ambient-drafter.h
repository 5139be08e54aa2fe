// An MTP drafter that needs one decode for a round. Included by speculative.cpp, where the base class is private.
//
// The drafter's cache entry at position p is made from token p and the target's hidden state at p - 1. Prompt rows are
// entered at once. Verified rows wait for the next round, whose batch rewrites a fixed number of the last entries
// before its draft steps: so every round has the same graph, however many drafts were accepted.
#pragma once

#include "../src/ambient-api.h"
#include "ambient-copy.h"
#include "ambient-hidden-row.h"
#include "ambient/layout.h"
#include "ambient/switches.h"

#include <deque>
#include <numeric>

namespace ambient {

class chain_drafter : public common_speculative_impl {
  public:
    static bool suits(const common_params_speculative &params) {
        const auto &draft = params.draft;
        return draft.ctx_tgt && draft.ctx_dft && draft.p_min <= 0.0f && draft.n_max >= 1 &&
               draft.n_min <= draft.n_max && 2 * draft.n_max + 1 <= int(llama_n_ubatch(draft.ctx_dft)) &&
               chains_drafts(draft.ctx_dft) &&
               llama_model_n_embd_out(llama_get_model(draft.ctx_dft)) ==
                   llama_model_n_embd_out(llama_get_model(draft.ctx_tgt));
    }

    chain_drafter(const common_params_speculative &params, uint32_t sequences)
        : common_speculative_impl(COMMON_SPECULATIVE_TYPE_DRAFT_MTP, sequences), target(params.draft.ctx_tgt),
          drafter(params.draft.ctx_dft), vocabulary(llama_model_get_vocab(llama_get_model(target))),
          steps(params.draft.n_max), window(steps + 1), width(llama_model_n_embd_out(llama_get_model(target))),
          tails(sequences), drafter_table(enabled(feature::draft_fetch) ? pin_embedding(drafter) : nullptr),
          target_table(drafter_table && enabled(feature::draft_hand_over) && takes_snapshots(target) &&
                               steps < narrow_columns
                           ? pin_embedding(target)
                           : nullptr) {
        llama_set_embeddings_nextn(target, true, /*masked*/ false);
        llama_set_embeddings_nextn(drafter, true, /*masked*/ true);
    }

    void begin(llama_seq_id, const llama_tokens &) override {}

    // Rejected rows are dropped by position, when the next ones come.
    void accept(llama_seq_id, uint16_t, bool) override {}

    bool process(const llama_batch &batch) override {
        if (!batch.token || batch.embd) {
            return true; // an image
        }
        fill_in_drafts(batch);
        // A prompt's earlier rows are entered while the target is still at its last ones.
        const bool overlaps = enabled(feature::draft_overlap) && takes_snapshots(target);
        const int32_t early = overlaps ? batch.n_tokens - int32_t(llama_n_ubatch(target)) : 0;
        for (int32_t first = 0, end; first < batch.n_tokens; first = end) {
            const llama_seq_id sequence = batch.seq_id[first][0];
            const float *hidden = first < early ? early_hidden_states(target) : llama_get_embeddings_nextn(target);
            for (end = first; end < (first < early ? early : batch.n_tokens) && batch.seq_id[end][0] == sequence;) {
                end++;
            }
            if (!take(sequence, batch, first, end - first, hidden + first * width)) {
                return false;
            }
        }
        return true;
    }

    void draft(common_speculative_draft_params_vec &requests) override {
        const bool is_alone = std::count_if(requests.begin(), requests.end(), [](auto &r) { return r.drafting; }) == 1;
        for (llama_seq_id sequence = 0; sequence < llama_seq_id(requests.size()); sequence++) {
            const common_speculative_draft_params &request = requests[sequence];
            if (request.drafting) {
                draft(sequence, request, is_alone);
            }
        }
    }

    bool get_state(llama_seq_id sequence, std::vector<uint8_t> &saved) const override {
        if (!tails[sequence].empty()) {
            saved = save_hidden_row(tails[sequence].back().position, tails[sequence].back().hidden.data(), width);
        }
        return !tails[sequence].empty();
    }

    void set_state(llama_seq_id sequence, const std::vector<uint8_t> &saved) override {
        std::vector<float> hidden(width);
        const llama_pos position = load_hidden_row(saved, hidden);
        tails[sequence].clear();
        if (position >= 0) {
            tails[sequence].push_back({position, LLAMA_TOKEN_NULL, std::move(hidden)});
        }
    }

  private:
    struct row {
        llama_pos position;
        llama_token token;
        std::vector<float> hidden;
    };

    // Enough to outlast the rejection of another drafter's long draft.
    static constexpr int32_t tail_rows = 96;

    llama_context *const target, *const drafter;
    const llama_vocab *const vocabulary;
    const int32_t steps, window;
    const size_t width;
    std::vector<std::deque<row>> tails; // each sequence's last rows, at consecutive positions
    const std::shared_ptr<const pinned_table> drafter_table, target_table;

    // The batch being put together.
    std::vector<llama_token> tokens;
    std::vector<const float *> inputs;
    llama_pos first_position = 0;

    llama_pos entered_until(llama_seq_id sequence) const {
        return llama_memory_seq_pos_max(llama_get_memory(drafter), sequence) + 1;
    }

    // Makes the tail end just before `position`.
    std::deque<row> &tail_before(llama_seq_id sequence, llama_pos position) {
        std::deque<row> &tail = tails[sequence];
        while (!tail.empty() && tail.back().position != position - 1) {
            tail.pop_back();
        }
        return tail;
    }

    void add(llama_token token, const float *hidden) {
        tokens.push_back(token);
        inputs.push_back(hidden);
    }

    // Starts a batch with up to `count` of the tail's last entries and the one for `token`, which follows them.
    void start_batch(const std::deque<row> &tail, int32_t count, llama_token token, llama_pos position) {
        tokens.clear();
        inputs.clear();
        count = std::clamp(count, 0, std::max(int32_t(tail.size()) - 1, 0));
        first_position = position - count;
        for (size_t i = tail.size() - count; i < tail.size(); i++) {
            add(tail[i].token, tail[i - 1].hidden.data());
        }
        add(token, tail.empty() ? nullptr : tail.back().hidden.data());
    }

    bool decode(llama_seq_id sequence, int32_t chained_steps) {
        llama_memory_seq_rm(llama_get_memory(drafter), sequence, first_position, -1);
        llama_set_nextn_layer_offset(drafter, chained_steps);
        const size_t most = llama_n_batch(drafter);
        lent_rows() = {first_position, inputs, llama_get_memory(drafter)};
        bool decoded = true;
        for (size_t first = 0; decoded && first < tokens.size(); first += most) {
            const size_t count = std::min(most, tokens.size() - first);
            std::vector<llama_pos> positions(count);
            std::iota(positions.begin(), positions.end(), first_position + llama_pos(first));
            std::vector<int32_t> ones(count, 1);
            std::vector<llama_seq_id *> owners(count, &sequence);
            std::vector<int8_t> outputs(count);
            outputs.back() = chained_steps > 0;
            decoded = llama_decode(drafter, {int32_t(count), &tokens[first], nullptr, positions.data(), ones.data(),
                                             owners.data(), outputs.data()}) == 0;
        }
        lent_rows() = {};
        return decoded;
    }

    bool take(llama_seq_id sequence, const llama_batch &batch, int32_t first, int32_t count, const float *hidden) {
        const llama_pos position = batch.pos[first];
        std::deque<row> &tail = tail_before(sequence, position);
        const int32_t waiting = std::max(position - entered_until(sequence), 0);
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

    void draft(llama_seq_id sequence, const common_speculative_draft_params &request, bool is_alone) {
        // After an image, positions lag behind token counts.
        const llama_pos position = llama_memory_seq_pos_max(llama_get_memory(target), sequence) + 1;
        start_batch(tail_before(sequence, position), window, request.id_last, position);
        for (int32_t step = 1; step < steps; step++) {
            add(0, nullptr);
        }
        if (!decode(sequence, steps)) {
            return;
        }
        // Drafts of unequal lengths would be verified in separate passes.
        const size_t most = is_alone ? llama_n_rs_seq(target) : steps;
        if (is_alone && target_table && promised_drafts().is_allowed &&
            !may_copy(steps, *request.prompt, request.id_last, most)) {
            const llama_token placeholder = llama_vocab_n_tokens(vocabulary) - 1;
            promised_drafts() = {true, drafter, sequence, position + 1, steps, placeholder};
            request.result->assign(steps, placeholder);
        } else {
            const float *ids = llama_get_embeddings_nextn_ith(drafter, -1);
            request.result->assign(ids, ids + steps);
            extend_by_copying(*request.result, *request.prompt, request.id_last, most, vocabulary);
        }
    }
};

} // namespace ambient
