#include "ambient/state/memory.h"

#include "ambient/core/options.h"
#include "ambient/core/switches.h"
#include "llama-context.h"
#include "llama-impl.h"
#include "llama-io.h"
#include "llama-model.h"

#include <stdexcept>

namespace ambient {
namespace {

// Precedes each saved sequence.
struct saved_header {
    static constexpr uint32_t current_magic = 0x414d5301; // "AMS" and a version

    uint32_t magic;
    int32_t layers;
    int32_t key_heads;
    int32_t value_heads;
    int32_t live;
};

size_t recurrent_layers(const llama_hparams &hparams) {
    size_t count = 0;
    for (uint32_t layer = 0; layer < hparams.n_layer(); layer++) {
        count += hparams.is_recr(layer);
    }
    return count;
}

// Copied drafts deepen only our journal, where a token costs 7 MiB; upstream would keep 150 MiB for each. They stop at
// the widest narrow step, and at what a micro-batch holds for every slot.
uint32_t journal_depth(const llama_cparams &cparams) {
    const int32_t asked = int32_t(cparams.n_rs_seq);
    const int32_t most = std::min<int32_t>(narrow_columns - 1, int32_t(cparams.n_ubatch / cparams.n_seq_max) - 2);
    const bool copies = asked > 0 && asked < most && !is_named(feature::draft_copy);
    return asked + (copies ? std::min(options().copied_drafts, most - asked) : 0);
}

} // namespace

recurrent_memory::recurrent_memory(const llama_model &model, const llama_memory_params &params,
                                   const llama_cparams &cparams, ggml_backend_dev_t device,
                                   std::function<bool()> may_bundle)
    : stateless_hybrid(model, params, cparams, journal_depth(cparams)),
      layout{int32_t(model.hparams.ssm_n_group), int32_t(model.hparams.ssm_dt_rank), int32_t(journal_depth(cparams))},
      pool(pool_memory::of(device), recurrent_layers(model.hparams) * layout.snapshot_floats(),
           options().device_checkpoints),
      may_bundle(std::move(may_bundle)), sequences(cparams.n_seq_max),
      tensors(ggml_init({model.hparams.n_layer() * ggml_tensor_overhead(), nullptr, true})) {
    for (uint32_t layer = 0; layer < model.hparams.n_layer(); layer++) {
        if (model.hparams.is_recr(layer)) {
            ggml_tensor *cache =
                ggml_new_tensor_2d(tensors.get(), GGML_TYPE_F32, layout.row_floats(), sequences.size());
            caches.push_back(ggml_format_name(cache, "ambient_state_l%u", layer));
        }
    }
    const ggml_backend_buffer_type_t type = ggml_backend_dev_buffer_type(device);
    buffer.reset(is_empty(model) ? ggml_backend_buft_alloc_buffer(type, 0)
                                 : ggml_backend_alloc_ctx_tensors_from_buft(tensors.get(), type));
    if (!buffer) {
        throw std::runtime_error("out of memory for the recurrent state; use fewer slots or shorter drafts");
    }
    // Vulkan deals large tensors out to several buffers, and each then has its own already.
    for (ggml_tensor *cache : caches) {
        cache->buffer = cache->buffer ? cache->buffer : buffer.get();
    }
    LLAMA_LOG_INFO("ambient: %10s RS buffer size = %8.2f MiB (%zu sequences, journal of %d)\n",
                   ggml_backend_buft_name(type), ggml_backend_buffer_get_size(buffer.get()) / 1048576.0,
                   sequences.size(), layout.depth);
}

llama_memory_context_ptr recurrent_memory::init_full() { return std::make_unique<memory_context>(*this); }

llama_memory_context_ptr recurrent_memory::init_update(llama_context *context, bool optimize) {
    owner = context;
    return llama_memory_hybrid::init_update(context, optimize);
}

// Buffer copies run on another stream than the kernels.
void recurrent_memory::await_kernels() const {
    if (owner) {
        ggml_backend_sched_synchronize(owner->get_sched());
    }
}

// Gives the sequence a position of its own. Upstream's copies share one, which a rollback would move for both.
void recurrent_memory::place(llama_seq_id id, llama_pos position) {
    get_mem_recr()->seq_rm(id, -1, -1);
    if (position >= 0) {
        llama_batch_allocr scratch(1);
        llama_ubatch token = scratch.ubatch_reserve(1, 1);
        token.pos[0] = position;
        token.n_seq_id[0] = 1;
        token.seq_id[0] = &id;
        GGML_ASSERT(get_mem_recr()->find_slot(token));
    }
}

void recurrent_memory::copy(llama_seq_id from, llama_seq_id to) {
    place(to, get_mem_recr()->seq_pos_max(from));
    sequences[to] = sequences[from];
    await_kernels();
    const size_t floats = layout.row_floats();
    for (size_t layer = 0; layer < caches.size(); layer++) {
        ggml_tensor source = floats_at(caches[layer]->buffer, row(layer, from), floats);
        ggml_tensor target = floats_at(caches[layer]->buffer, row(layer, to), floats);
        ggml_backend_tensor_copy(&source, &target);
    }
}

void recurrent_memory::copy_followers() {
    for (llama_seq_id id = 0; is_valid(id); id++) {
        if (sequences[id].follows >= 0) {
            copy(sequences[id].follows, id);
        }
    }
}

void recurrent_memory::forget_removed() {
    for (llama_seq_id id = 0; is_valid(id); id++) {
        if (get_mem_recr()->seq_pos_max(id) < 0) {
            sequences[id] = {};
        }
    }
}

void recurrent_memory::clear(bool data) {
    llama_memory_hybrid::clear(data);
    forget_removed();
}

bool recurrent_memory::seq_rm(llama_seq_id id, llama_pos p0, llama_pos p1) {
    copy_followers();
    const llama_pos last = is_valid(id) ? get_mem_recr()->seq_pos_max(id) : -1;
    const int32_t rejected = p0 > 0 && p0 <= last && (p1 < 0 || p1 > last) ? last - p0 + 1 : 0;
    if (rejected == 0) {
        const bool is_removed = llama_memory_hybrid::seq_rm(id, p0, p1);
        forget_removed();
        return is_removed;
    }
    // Each tree has its own rules for a rollback, which are about states that ours does not keep.
    if (rejected > std::min(sequences[id].live, layout.depth)) {
        return false;
    }
    auto &cells = get_mem_recr()->cells;
    cells[cells[id].tail].pos = p0 - 1;
    sequences[id].live -= rejected;
    return get_mem_attn()->seq_rm(id, p0, p1);
}

void recurrent_memory::seq_cp(llama_seq_id from, llama_seq_id to, llama_pos p0, llama_pos p1) {
    copy_followers();
    get_mem_attn()->seq_cp(from, to, p0, p1);
    if (from != to && is_valid(from) && is_valid(to)) {
        copy(from, to);
    }
    // Upstream puts the KV copy off until the next decode, and a save or a load before that would miss it.
    if (owner) {
        owner->memory_update(false);
    }
}

void recurrent_memory::seq_keep(llama_seq_id id) {
    copy_followers();
    llama_memory_hybrid::seq_keep(id);
    forget_removed();
}

std::map<ggml_backend_buffer_type_t, size_t> recurrent_memory::memory_breakdown() const {
    auto sizes = llama_memory_hybrid::memory_breakdown();
    for (const ggml_tensor *cache : caches) {
        sizes[ggml_backend_buffer_get_type(buffer.get())] += ggml_nbytes(cache);
    }
    return sizes;
}

template <typename Visit> void recurrent_memory::for_each_span(llama_seq_id id, Visit visit) const {
    const sequence &current = sequences[id];
    const std::pair<int, int> spans[] = {
        {0, layout.state_floats()},
        {layout.inputs(current.half), (conv_history + current.live) * layout.channels()},
        {layout.journal(current.half), current.live * layout.entry_floats()},
    };
    for (ggml_tensor *cache : caches) {
        for (const auto &[first, floats] : spans) {
            if (current.live >= 0 && floats > 0) {
                visit(cache, id * cache->nb[1] + first * sizeof(float), floats * sizeof(float));
            }
        }
    }
}

// The journal is saved as it is: this function is const, and also runs just to measure.
void recurrent_memory::state_write(llama_io_write_i &io, llama_seq_id only, llama_state_seq_flags flags) const {
    llama_memory_hybrid::state_write(io, only, flags);
    for (llama_seq_id id = 0; is_valid(id); id++) {
        if ((only < 0 || id == only) && get_mem_recr()->seq_pos_max(id) >= 0) {
            const llama_seq_id holder = sequences[id].follows < 0 ? id : sequences[id].follows;
            const saved_header header = {saved_header::current_magic, int32_t(caches.size()), layout.key_heads,
                                         layout.value_heads, sequences[holder].live};
            io.write(&header, sizeof header);
            for_each_span(holder,
                          [&](ggml_tensor *cache, size_t at, size_t bytes) { io.write_tensor(cache, at, bytes); });
        }
    }
}

void recurrent_memory::state_read(llama_io_read_i &io, llama_seq_id only, llama_state_seq_flags flags) try {
    copy_followers();
    llama_memory_hybrid::state_read(io, only, flags);
    for (llama_seq_id id = 0; is_valid(id); id++) {
        const llama_pos position = get_mem_recr()->seq_pos_max(id);
        if ((only < 0 || id == only) && position >= 0) {
            saved_header header;
            io.read(&header, sizeof header);
            if (header.magic != saved_header::current_magic || size_t(header.layers) != caches.size() ||
                header.key_heads != layout.key_heads || header.value_heads != layout.value_heads || header.live < 0) {
                throw std::runtime_error("this state was saved by another model, or without the ambient engine");
            }
            if (header.live > layout.capacity()) {
                throw std::runtime_error(format(
                    "this state needs --spec-draft-n-max and --spec-draft-copy to add up to %d or more", header.live));
            }
            place(id, position);
            sequences[id] = {0, header.live};
            for_each_span(id, [&](ggml_tensor *cache, size_t at, size_t bytes) { io.read_tensor(cache, at, bytes); });
        }
    }
    forget_removed();
} catch (...) {
    if (only < 0) {
        clear(true);
    } else {
        seq_rm(only, -1, -1);
    }
    throw;
}

uint32_t rollback_depth(const llama_context *context) {
    const auto *memory = dynamic_cast<const recurrent_memory *>(context->get_memory());
    return memory ? memory->layout.depth : context->get_cparams().n_rs_seq;
}

} // namespace ambient
