#include "ambient/draft/hand-over.h"

#include "ambient/core/options.h"
#include "ambient/graph/context.h"
#include "ambient/graph/placement.h"
#include "llama-context.h"
#include "llama-model.h"

#include <algorithm>
#include <utility>

namespace ambient {

hand_over::hand_over(llama_context *drafter, int32_t most_drafts)
    : drafter(drafter), backend(backend_of(drafter->get_sched(), state_of(drafter)->device)),
      placeholder(llama_token(drafter->get_model().vocab.n_tokens()) - 1),
      tensors(ggml_init({ggml_tensor_overhead(), nullptr, true})),
      on_device(ggml_set_name(ggml_new_tensor_1d(tensors.get(), GGML_TYPE_I32, most_drafts), "ambient_drafts")),
      device_buffer(ggml_backend_alloc_ctx_tensors(tensors.get(), backend)),
      host_buffer(buffer_for_copies(ggml_backend_get_device(backend), ggml_nbytes(on_device))),
      drafted(ggml_backend_event_new(ggml_backend_get_device(backend))) {
    if (!device_buffer || !host_buffer) {
        throw std::runtime_error("out of memory for the drafts");
    }
}

void hand_over::send(amendment given, bool is_first) {
    amend = std::move(given);
    amends_first = is_first;
    if (drafted) {
        ggml_backend_event_record(drafted.get(), backend);
    }
    ggml_backend_tensor_get_async(backend, on_device, ggml_backend_buffer_get_base(host_buffer.get()), 0,
                                  ggml_nbytes(on_device));
}

const std::vector<llama_token> &hand_over::receive(bool is_awaited) {
    if (amend) {
        drafter->synchronize();
        if (drafted) {
            ggml_backend_event_synchronize(drafted.get()); // or Vulkan would keep an event for every chain
        }
        auto *first = static_cast<llama_token *>(ggml_backend_buffer_get_base(host_buffer.get()));
        received.assign(first, first + on_device->ne[0]);
        std::exchange(amend, nullptr)(received, is_awaited);
        std::copy(received.begin(), received.end(), first);
    }
    return received;
}

std::vector<llama_token> hand_over::promise(const share &drafts) {
    is_pending = true;
    promised.push_back(drafts);
    return std::vector<llama_token>(drafts.count, placeholder);
}

const hand_over::share *hand_over::share_of(llama_seq_id sequence) const {
    const auto found =
        std::find_if(promised.begin(), promised.end(), [&](const share &each) { return each.sequence == sequence; });
    return found == promised.end() ? nullptr : &*found;
}

int32_t hand_over::draft_at(llama_token token, llama_seq_id sequence, llama_pos position) const {
    const share *drafts = is_pending && token == placeholder ? share_of(sequence) : nullptr;
    const int32_t step = drafts ? position - drafts->first : -1;
    return step >= 0 && step < drafts->count ? drafts->column + step * drafts->stride : -1;
}

void hand_over::await_on_device(ggml_backend_t reader) {
    if (is_pending && amends_first) {
        receive();
        ggml_backend_tensor_set_async(reader, on_device, ggml_backend_buffer_get_base(host_buffer.get()), 0,
                                      ggml_nbytes(on_device));
    } else if (is_pending && drafted) {
        ggml_backend_event_wait(reader, drafted.get());
    }
    statistics().hand_overs += is_pending;
    statistics().amended_hand_overs += is_pending && amends_first;
}

void hand_over::replace_placeholders(llama_token *tokens, llama_seq_id *const *sequences, const llama_pos *positions,
                                     int64_t count) {
    if (!is_pending || !tokens) {
        return;
    }
    const std::vector<llama_token> &ids = receive();
    for (int64_t row = 0; row < count; row++) {
        if (const int32_t index = draft_at(tokens[row], sequences[row][0], positions[row]); index >= 0) {
            tokens[row] = ids[index];
        }
    }
}

void hand_over::fulfil(batch_rows &decoded) {
    if (!is_pending) {
        return;
    }
    receive(/*is_awaited*/ false);
    for (batch_row &row : decoded) {
        if (const int32_t index = draft_at(row.token, row.sequence, row.position); index >= 0) {
            row.token = received[index];
        }
    }
    is_pending = false;
}

std::vector<llama_token> hand_over::handed(llama_seq_id sequence) const {
    const share *drafts = is_pending ? nullptr : share_of(sequence);
    std::vector<llama_token> ids;
    for (int32_t step = 0; drafts && step < drafts->count; step++) {
        ids.push_back(received[drafts->column + step * drafts->stride]);
    }
    return ids;
}

} // namespace ambient
