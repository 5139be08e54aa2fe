#include "ambient/cache/sequences.h"

#include "ambient/state/lag.h"
#include "ambient/state/memory.h"
#include "llama-context.h"
#include "llama-io.h"
#include "llama-kv-cache-iswa.h"
#include "llama-model.h"

#include <cstring>
#include <stdexcept>
#include <tuple>
#include <utility>

namespace ambient {
namespace {

llama_memory_hybrid *hybrid_of(const llama_context *context) {
    return dynamic_cast<llama_memory_hybrid *>(context->get_memory());
}

recurrent_memory *ours_of(const llama_context *context) {
    return dynamic_cast<recurrent_memory *>(context->get_memory());
}

struct indexed_cell : cell {
    int32_t index;

    bool operator<(const indexed_cell &other) const {
        return std::tie(position, y, x) < std::tie(other.position, other.y, other.x);
    }
};

// In the order of the tokens.
std::vector<indexed_cell> cells_in(const llama_kv_cache &cache, llama_seq_id sequence) {
    const llama_kv_cells &cells = cache.get_cells(sequence);
    std::vector<indexed_cell> found;
    found.reserve(cells.get_used());
    for (uint32_t i = 0, end = cells.used_max_p1(); i < end; i++) {
        if (cells.seq_has(i, sequence)) {
            found.push_back({{cells.pos_get(i), cells.ext_get(i).x, cells.ext_get(i).y}, int32_t(i)});
        }
    }
    if (!std::is_sorted(found.begin(), found.end())) {
        std::stable_sort(found.begin(), found.end());
    }
    return found;
}

// Returns where they went, or nothing if the cache has no room.
std::vector<uint32_t> add_cells(llama_kv_cache &cache, llama_seq_id sequence, const std::vector<cell> &cells) {
    const uint32_t count = uint32_t(cells.size());
    llama_batch_allocr scratch(4);
    llama_ubatch ubatch = scratch.ubatch_reserve(count, 1);
    ubatch.seq_id_unq[0] = sequence;
    for (uint32_t i = 0; i < count; i++) {
        ubatch.pos[i] = cells[i].position;
        ubatch.pos[count + i] = cells[i].y;
        ubatch.pos[2 * count + i] = cells[i].x;
        ubatch.n_seq_id[i] = 1;
        ubatch.seq_id[i] = &sequence;
    }
    const llama_kv_cache::slot_info found = cache.find_slot(ubatch, false);
    if (found.empty()) {
        return {};
    }
    cache.apply_ubatch(found, ubatch);
    return found.idxs[0];
}

struct state_writer : llama_io_write_i {
    std::string framing;
    std::vector<std::tuple<ggml_tensor *, size_t, size_t>> spans;
    size_t tensor_bytes = 0;

    void write(const void *from, size_t bytes) override { framing.append(static_cast<const char *>(from), bytes); }
    void write_tensor(ggml_tensor *tensor, size_t offset, size_t bytes) override {
        spans.emplace_back(tensor, offset, bytes);
        tensor_bytes += bytes;
    }
    size_t n_bytes() override { return framing.size() + tensor_bytes; }
};

struct state_reader : llama_io_read_i {
    state_reader(host_tier &host, const recurrent_state &state) : copies(host), state(state) {}

    transfer copies;
    const recurrent_state &state;
    size_t framing_bytes = 0, tensor_bytes = 0;

    static size_t take(size_t &used, size_t bytes, size_t size) {
        if (bytes > size - used) {
            throw std::runtime_error("a checkpoint is shorter than the state");
        }
        return std::exchange(used, used + bytes);
    }
    void read(void *to, size_t bytes) override {
        std::memcpy(to, state.framing.data() + take(framing_bytes, bytes, state.framing.size()), bytes);
    }
    void read_tensor(ggml_tensor *tensor, size_t offset, size_t bytes) override {
        const blob &values = *state.values->on_host;
        copies.copy_in(tensor, offset, values, take(tensor_bytes, bytes, values.size), bytes);
    }
    size_t n_bytes() override { return framing_bytes + tensor_bytes; }
};

} // namespace

obstacle sequence_memory::obstacle(const llama_context *model, const llama_context *drafter) {
    if (!hybrid_of(model)) {
        return obstacle::other_memory;
    }
    const bool is_plain = !drafter || dynamic_cast<llama_kv_cache *>(drafter->get_memory()) ||
                          dynamic_cast<llama_kv_cache_iswa *>(drafter->get_memory());
    return unless(is_plain, obstacle::drafter_memory);
}

sequence_memory::sequence_memory(llama_context *model, llama_context *drafter)
    : model(model), drafter(drafter), pool(ours_of(model) ? &ours_of(model)->pool : nullptr),
      host(pool ? pool->memory.host : std::make_shared<host_tier>(model->get_model().dev_output())),
      mirrored(model->n_seq_max()) {
    caches.push_back({hybrid_of(model)->get_mem_attn(), {}, INT32_MAX});
    if (auto *both = drafter ? dynamic_cast<llama_kv_cache_iswa *>(drafter->get_memory()) : nullptr) {
        caches.push_back({both->get_base(), {}, INT32_MAX});
        caches.push_back({both->get_swa(), {}, llama_pos(drafter->get_model().hparams.n_swa)});
    } else if (drafter) {
        caches.push_back({dynamic_cast<llama_kv_cache *>(drafter->get_memory()), {}, INT32_MAX});
    }
    bool has_rows = true;
    for (auto &[cache, tensors, window] : caches) {
        for (const uint32_t layer : cache->get_layer_ids()) {
            const ggml_context_ptr scratch(ggml_init({ggml_tensor_overhead(), nullptr, true}));
            const ggml_tensor *values = cache->get_v(scratch.get(), int32_t(layer), 1, {0, 0, {}, {}});
            has_rows = has_rows && values->nb[1] <= values->nb[2];
            tensors.insert(tensors.end(), {cache->get_k_storage(int32_t(layer)), values->view_src});
            bytes_of_token += tensors.end()[-2]->nb[1] + tensors.back()->nb[1];
        }
    }
    bytes_of_token *= has_rows;
}

// Upstream puts a copy between sequences off until the next decode.
void sequence_memory::await_decodes() const {
    for (llama_context *context : {model, drafter}) {
        if (context) {
            context->memory_update(false);
            ggml_backend_sched_synchronize(context->get_sched());
        }
    }
}

template <typename Copy>
void sequence_memory::for_each_run(llama_seq_id sequence, const std::vector<int32_t> &indices, Copy copy) const {
    const size_t tokens = indices.size() / caches.size();
    const int32_t *index = indices.data();
    size_t tensor_start = 0;
    for (const auto &[cache, tensors, window] : caches) {
        for (ggml_tensor *tensor : tensors) {
            const size_t row = tensor->nb[1], stream = cache->get_n_stream() > 1 ? sequence * tensor->nb[2] : 0;
            for (size_t first = 0, end; first < tokens; first = end) {
                for (end = first + 1; end < tokens && index[first] >= 0 && index[end] == index[end - 1] + 1;) {
                    end++;
                }
                if (index[first] >= 0) {
                    copy(tensor, stream + index[first] * row, tensor_start + first * row, (end - first) * row);
                }
            }
            tensor_start += tokens * row;
        }
        index += tokens;
    }
}

bool sequence_memory::fits(const kv_page &page, int64_t tokens) const {
    const auto is_there = [](const cell &each) { return each.position >= 0; };
    return page.cells.size() == tokens * caches.size() && page.rows->size == tokens * bytes_of_token &&
           std::all_of(page.cells.begin(), page.cells.begin() + tokens, is_there);
}

// The drafter's cache lags behind a reply, so a page near the end may yet change.
void sequence_memory::note_mirror(llama_seq_id sequence, const checkpoint &owner, size_t number) const {
    if (owner.end_of_page(number) + unsettled_tokens <= owner.tokens) {
        mirrored[sequence].resize(std::max(mirrored[sequence].size(), number + 1));
        mirrored[sequence][number] = owner.pages[number];
    }
}

bool sequence_memory::mirrors(llama_seq_id sequence, size_t number, const std::shared_ptr<const kv_page> &page) const {
    return number < mirrored[sequence].size() && mirrored[sequence][number].lock() == page;
}

int64_t sequence_memory::unmirrored(llama_seq_id sequence, int64_t tokens) const {
    const auto is_kept = [](const auto &page) { return !page.expired(); };
    const int64_t pages = std::count_if(mirrored[sequence].begin(), mirrored[sequence].end(), is_kept);
    return std::max<int64_t>(tokens - pages * kv_page::most_tokens, 0);
}

// The cells are listed once for all the pages, since that takes as long as the context is.
bool sequence_memory::save_pages(transfer &copies, llama_seq_id sequence, checkpoint &owner, size_t most) const {
    await_decodes();
    std::vector<std::vector<indexed_cell>> listed;
    for (const cache_view &each : caches) {
        listed.push_back(cells_in(*each.cache, sequence));
    }
    const std::vector<indexed_cell> &models = listed[0];
    for (; most > 0 && !owner.is_paged(); most--) {
        const int64_t first = owner.pages.size() * kv_page::most_tokens, end = owner.end_of_page(owner.pages.size());
        kv_page page = {{}, host->allocate((end - first) * bytes_of_token)};
        if (!page.rows || int64_t(models.size()) < end) {
            return false;
        }
        std::vector<int32_t> indices;
        for (const std::vector<indexed_cell> &cells : listed) {
            const auto is_before = [](const cell &a, const cell &b) { return a.position < b.position; };
            auto next = &cells == &models ? models.begin() + first
                                          : std::lower_bound(cells.begin(), cells.end(), models[first], is_before);
            for (int64_t token = first; token < end; token++) {
                const bool has_cell = next != cells.end() && next->position == models[token].position;
                const indexed_cell found = has_cell ? *next++ : indexed_cell{{}, -1};
                page.cells.push_back(found);
                indices.push_back(found.index);
            }
        }
        // A row that is left out would hold what its block held before, and might reach the disk.
        if (std::count(indices.begin(), indices.end(), -1) > 0) {
            page.rows->for_each_block([](uint8_t *start, size_t bytes) { std::memset(start, 0, bytes); });
        }
        for_each_run(sequence, indices, [&](ggml_tensor *tensor, size_t offset, size_t at, size_t bytes) {
            copies.copy_out(tensor, offset, *page.rows, at, bytes);
        });
        // A chain of drafts enters the sequence's last rows again, so no round may run beside a copy of those.
        if (drafter && end + narrow_columns > int64_t(models.size())) {
            page.rows->await();
        }
        owner.pages.push_back(std::make_shared<kv_page>(std::move(page)));
        note_mirror(sequence, owner, owner.pages.size() - 1);
    }
    return true;
}

bool sequence_memory::load_pages(transfer &copies, llama_seq_id sequence, const checkpoint &source,
                                 int64_t first) const {
    await_decodes();
    const llama_pos last = source.pages.back()->cells[source.tokens_in_page(source.pages.size() - 1) - 1].position;
    for (size_t number = first / kv_page::most_tokens; number < source.pages.size(); number++) {
        const kv_page &page = *source.pages[number];
        const int64_t tokens = source.tokens_in_page(number), start = int64_t(number) * kv_page::most_tokens;
        std::vector<int32_t> indices(page.cells.size(), -1);
        for (size_t which = 0; which < caches.size(); which++) {
            std::vector<cell> cells;
            std::vector<size_t> rows;
            for (size_t row = which * tokens + std::max<int64_t>(first - start, 0); row < (which + 1) * tokens; row++) {
                if (page.cells[row].position >= 0 && last - page.cells[row].position < caches[which].window) {
                    cells.push_back(page.cells[row]);
                    rows.push_back(row);
                }
            }
            const auto found =
                cells.empty() ? std::vector<uint32_t>() : add_cells(*caches[which].cache, sequence, cells);
            if (found.size() < cells.size()) {
                return false;
            }
            for (size_t i = 0; i < found.size(); i++) {
                indices[rows[i]] = int32_t(found[i]);
            }
        }
        for_each_run(sequence, indices, [&](ggml_tensor *tensor, size_t offset, size_t at, size_t bytes) {
            copies.copy_in(tensor, offset, *page.rows, at, bytes);
        });
        if (start >= first) {
            note_mirror(sequence, source, number);
        }
    }
    // A window may have moved on before the last page was saved. Upstream would refuse to go on after such a gap.
    for (const cache_view &each : caches) {
        if (each.window < INT32_MAX && each.cache->seq_pos_max(sequence) < last) {
            each.cache->seq_rm(sequence, -1, -1);
        }
    }
    return true;
}

void sequence_memory::keep_cells(llama_seq_id sequence, int64_t tokens) const {
    const std::vector<indexed_cell> cells = cells_in(*caches[0].cache, sequence);
    const llama_pos end = tokens > 0 ? cells.at(tokens - 1).position + 1 : 0;
    for (const cache_view &each : caches) {
        each.cache->seq_rm(sequence, end, -1);
    }
    mirrored[sequence].resize(tokens / kv_page::most_tokens);
}

void sequence_memory::copy_cells(llama_seq_id from, llama_seq_id to) const {
    await_decodes();
    for (const cache_view &each : caches) {
        each.cache->seq_rm(to, -1, -1);
        each.cache->seq_cp(from, to, -1, -1);
    }
    mirrored[to] = mirrored[from];
    await_decodes();
}

void sequence_memory::clear(llama_seq_id sequence) const {
    model->get_memory()->seq_rm(sequence, -1, -1);
    keep_cells(sequence, 0);
}

bool sequence_memory::has_room_for(llama_seq_id sequence, int64_t more_tokens) const {
    const llama_kv_cells &cells = caches[0].cache->get_cells(sequence);
    return !model->get_cparams().kv_unified || cells.get_used() + more_tokens <= cells.size();
}

recurrent_state sequence_memory::save_state(llama_seq_id sequence) const {
    await_decodes();
    state_writer saved;
    model->get_memory()->state_write(saved, sequence, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
    const std::shared_ptr<const blob> values = host->allocate(saved.tensor_bytes);
    transfer copies(*host);
    size_t at = 0;
    for (const auto &[tensor, offset, bytes] : saved.spans) {
        if (values) {
            copies.copy_out(tensor, offset, *values, at, bytes);
        }
        at += bytes;
    }
    const llama_pos position = model->get_memory()->seq_pos_max(sequence);
    return {std::make_shared<snapshot>(snapshot{sequence, position, 0, nullptr, values}), saved.framing, {}};
}

bool sequence_memory::load_state(llama_seq_id sequence, const recurrent_state &state) const {
    if (state.framing.empty()) {
        const bool fits = pool && (state.values->on_device || state.values->on_host->size == pool->bytes());
        if (fits) {
            ours_of(model)->restore(sequence, *state.values);
        }
        return fits;
    }
    await_decodes();
    try {
        state_reader saved(*host, state);
        model->get_memory()->state_read(saved, sequence, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
        return true;
    } catch (const std::exception &) {
        return false;
    }
}

} // namespace ambient
