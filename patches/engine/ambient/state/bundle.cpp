#include "ambient/state/bundle.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace ambient {
namespace {

// An image's rows share a position, and each sees those above it and to its left. Their planes are position, y and x.
bool is_in_reading_order(const llama_batch &image) {
    const auto place = [&](int32_t row) {
        return std::tuple(image.pos[row], image.pos[image.n_tokens + row], image.pos[2 * image.n_tokens + row]);
    };
    for (int32_t row = 1; row < image.n_tokens; row++) {
        if (place(row) <= place(row - 1)) {
            return false;
        }
    }
    return true;
}

} // namespace

int32_t cells_in_order(const llama_kv_cache &cache, llama_seq_id sequence) {
    const llama_kv_cells &cells = cache.get_cells(sequence);
    return cells.get_used() == cells.used_max_p1() ? int32_t(cells.get_used()) : -1;
}

// Upstream wants as many tokens in each stream that is listed, so each token lists its own.
llama_kv_cache::slot_info cells_of(const std::vector<token_run> &runs) {
    llama_kv_cache::slot_info cells = {};
    for (const token_run &run : runs) {
        for (int32_t i = 0; i < run.count; i++) {
            cells.strm.push_back(run.stream);
            cells.idxs.push_back({uint32_t(run.earlier + i)});
        }
    }
    return cells;
}

std::vector<token_run> runs_of(const llama_batch &batch, const llama_kv_cache &cache) {
    std::vector<token_run> runs;
    if (batch.embd && (batch.token || !is_in_reading_order(batch))) {
        return {};
    }
    for (int32_t row = 0; row < batch.n_tokens; row++) {
        const llama_seq_id sequence = batch.seq_id[row][0];
        if (batch.n_seq_id[row] != 1 || uint32_t(sequence) >= cache.get_n_stream()) {
            return {};
        }
        if (runs.empty() || runs.back().stream != sequence) {
            if (std::any_of(runs.begin(), runs.end(), [&](const token_run &run) { return run.stream == sequence; })) {
                return {};
            }
            runs.push_back({row, 0, sequence, cells_in_order(cache, sequence)});
        }
        token_run &run = runs.back();
        if (run.earlier < 0 || uint32_t(run.earlier + ++run.count) > cache.get_size()) {
            return {};
        }
    }
    return runs;
}

ordered_split split_in_order(llama_batch_allocr &batch, const std::vector<token_run> &runs, int32_t most_tokens) {
    ordered_split split;
    std::vector<token_run> waiting;
    const auto waiting_tokens = [&] { return waiting.empty() ? 0 : waiting.back().first + waiting.back().count; };
    const auto end_bundle = [&] {
        if (!waiting.empty()) {
            split.ubatches.push_back(batch.split_simple(waiting_tokens()));
            split.cells.push_back(cells_of(waiting));
            split.runs.push_back(waiting);
            waiting.clear();
        }
    };
    batch.split_reset();
    for (const token_run &run : runs) {
        for (int32_t done = 0; done < run.count; done += most_tokens) {
            const int32_t count = std::min(run.count - done, most_tokens);
            if (count > narrow_columns || waiting_tokens() + count > std::min(most_tokens, invariant_columns)) {
                end_bundle();
            }
            if (count <= narrow_columns) {
                waiting.push_back({waiting_tokens(), count, run.stream, run.earlier + done});
                continue;
            }
            std::vector<uint32_t> cells(count);
            std::iota(cells.begin(), cells.end(), run.earlier + done);
            split.ubatches.push_back(batch.split_seq(count));
            split.cells.push_back({uint32_t(run.stream), uint32_t(run.stream), {run.stream}, {cells}});
            split.runs.push_back({{0, count, run.stream, run.earlier + done}});
        }
    }
    end_bundle();
    return split;
}

} // namespace ambient
