// The snapshots of recurrent_memory, and the way to them from outside libllama.
#include "ambient/state/memory.h"
#include "llama-context.h"

#include <algorithm>

namespace ambient {

std::shared_ptr<snapshot> recurrent_memory::request_snapshot(llama_seq_id id, llama_pos position) {
    auto wanted = std::make_shared<snapshot>(snapshot{id, position});
    requests.push_back(wanted);
    return wanted;
}

void recurrent_memory::aim_snapshots(const llama_ubatch &ubatch, std::vector<sequence_control> &controls) {
    const auto is_over = [](const std::weak_ptr<snapshot> &request) {
        return request.expired() || request.lock()->is_taken();
    };
    requests.erase(std::remove_if(requests.begin(), requests.end(), is_over), requests.end());

    // An image's rows share positions, so only text is considered.
    std::vector<std::shared_ptr<snapshot>> due;
    std::vector<uint32_t> tokens;
    for (uint32_t token = 0; ubatch.token && !requests.empty() && token < ubatch.n_tokens; token++) {
        const auto found = std::find_if(requests.begin(), requests.end(), [&](const auto &request) {
            const std::shared_ptr<snapshot> wanted = request.lock();
            return wanted->sequence == ubatch.seq_id[token][0] && wanted->position == ubatch.pos[token];
        });
        if (found != requests.end() &&
            (due.size() < max_snapshots || due.end()[-max_snapshots]->sequence != found->lock()->sequence)) {
            due.push_back(found->lock());
            tokens.push_back(token);
        }
    }
    if (due.empty()) {
        return;
    }
    await_kernels();
    pool.provide(due);
    for (size_t i = 0; i < due.size(); i++) {
        sequence_control &control =
            *std::find_if(controls.rbegin(), controls.rend(),
                          [&](const sequence_control &each) { return each.first_token <= int32_t(tokens[i]); });
        if (due[i]->is_taken()) {
            control.snapshot_after[control.snapshots] = int32_t(tokens[i]) - control.first_token;
            control.snapshot_to[control.snapshots++] =
                static_cast<float *>(pool.memory.address_of(due[i]->on_device.get()));
        }
    }
}

void recurrent_memory::settle_snapshots() {
    await_kernels();
    pool.settle();
}

// Sets the recurrent state and its position. The caller trims the KV cache.
void recurrent_memory::restore(llama_seq_id id, snapshot &taken) {
    GGML_ASSERT(is_valid(id) && taken.is_taken());
    copy_followers();
    await_kernels();
    transfer copies(*pool.memory.host);
    const size_t floats = layout.snapshot_floats();
    for (size_t layer = 0; layer < caches.size(); layer++) {
        ggml_tensor target = floats_at(caches[layer]->buffer, row(layer, id), floats);
        if (taken.on_device) {
            float *start = static_cast<float *>(ggml_backend_buffer_get_base(taken.on_device.get()));
            ggml_tensor source = floats_at(taken.on_device.get(), start + layer * floats, floats);
            ggml_backend_tensor_copy(&source, &target);
        } else {
            copies.copy_in(&target, 0, *taken.on_host, layer * ggml_nbytes(&target), ggml_nbytes(&target));
        }
    }
    pool.touch(taken);
    place(id, taken.position);
    sequences[id] = {0, 0};
}

static recurrent_memory &memory_of(const llama_context *context) {
    return dynamic_cast<recurrent_memory &>(*context->get_memory());
}

bool takes_snapshots(const llama_context *context) { return dynamic_cast<recurrent_memory *>(context->get_memory()); }

std::shared_ptr<snapshot> request_snapshot(llama_context *context, llama_seq_id sequence, llama_pos position) {
    return memory_of(context).request_snapshot(sequence, position);
}

void settle_snapshots(llama_context *context) { memory_of(context).settle_snapshots(); }

} // namespace ambient
