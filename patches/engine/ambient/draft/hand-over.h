// The way of a chain's drafts to the target. They can stay on the card, so that the host prepares and launches the
// target's graph while the drafter's still runs. The target's batch then holds placeholders for them. Where copies are
// to join them, the host still prepares the graph meanwhile, and amends the drafts just before its launch.
#pragma once

#include "ambient/tree/batch.h"
#include "ggml-cpp.h"

#include <functional>
#include <vector>

namespace ambient {

class hand_over {
  public:
    hand_over(llama_context *drafter, int32_t most_drafts);

    // Where the chain writes them.
    ggml_tensor *ids() const { return on_device; }

    // Gets all of `ids` once the chain has ended, and is told whether the target is waiting for it.
    using amendment = std::function<void(std::vector<llama_token> &, bool is_awaited)>;

    // Follows the launch of a chain. Unless it `amends_first`, the amendment must leave the ids as they are.
    void send(amendment amend, bool amends_first);

    // Waits for that chain, and returns all of `ids`, amended.
    const std::vector<llama_token> &receive(bool is_awaited = true);

    ggml_backend_t stream() const { return backend; }

    // Some of the chain's drafts: `count` for the positions from `first` on, which lie `stride` apart from `column` on.
    struct share {
        llama_seq_id sequence;
        llama_pos first;
        int32_t count, column, stride;
    };

    // Returns placeholders instead.
    std::vector<llama_token> promise(const share &drafts);

    // The rest is described in draft_round.
    int32_t draft_at(llama_token token, llama_seq_id sequence, llama_pos position) const;
    void await_on_device(ggml_backend_t reader);
    void replace_placeholders(llama_token *tokens, llama_seq_id *const *sequences, const llama_pos *positions,
                              int64_t count);

    // Ends the promise, once the target has decoded these rows, and puts the ids into them.
    void fulfil(batch_rows &decoded);

    // The ids that a sequence's placeholders stood for there. Empty if it had none.
    std::vector<llama_token> handed(llama_seq_id sequence) const;

    void forget() { promised.clear(), is_pending = false; }

  private:
    llama_context *const drafter;
    const ggml_backend_t backend;
    const llama_token placeholder;
    ggml_context_ptr tensors;
    ggml_tensor *on_device;
    ggml_backend_buffer_ptr device_buffer, host_buffer;
    ggml_backend_event_ptr drafted; // null on the CPU, where a decode has ended when it returns

    bool is_pending = false, amends_first = false;
    amendment amend; // null once the ids are received
    std::vector<share> promised;
    std::vector<llama_token> received;

    const share *share_of(llama_seq_id sequence) const;
};

} // namespace ambient
