// The server's side of the store of checkpoints: it chooses slots, brings them to their prompts, and collects what
// their decodes leave. Upstream then finds that a prompt simply continues its slot.
#pragma once

#include "ambient/cache/miss.h"
#include "ambient/cache/slots/settings.h"
#include "ambient/draft/drafter.h"
#include "ambient/tree/batch.h"
#include "ambient/tree/server.h"
#include "server-task.h"
#include "speculative.h"

namespace ambient {

// The parts of a slot, whose type is private to server-context.cpp. They last until the model is loaded again.
struct slot_parts {
    server_prompt *cached;
    const std::vector<common_adapter_lora_info> *adapters;
    const std::unique_ptr<const server_task> *task; // holds null while the slot is idle
    const int64_t *last_use;
};

class slot_keeper {
    struct planned_place {
        int64_t tokens;
        place_kind kind;
        llama_pos position;
        std::shared_ptr<snapshot> request; // null if the state is saved between batches
    };

    struct slot_record : slot_parts {
        int task_id = -1;                               // that was claimed last
        std::string adapter_key = {};                   // of the tokens that it holds
        std::shared_ptr<const prefix> prompt = nullptr; // null if they came from a file or another slot
        outline shape = {};
        std::vector<planned_place> places = {}; // still ahead, in order
        bool is_parked_copy = false;            // whether the store has all that it holds

        // A prompt that shares so many tokens with the slot carries its conversation on.
        int64_t telling_tokens() const { return prompt ? shape.telling_tokens() : cached->n_tokens(); }
    };

  public:
    slot_keeper(llama_context *model, llama_context *drafter, common_speculative *speculation,
                const common_params &params, std::vector<slot_parts> slots);

    // An idle slot for a task that names none, or -1.
    int32_t choose_slot(const server_task &task);

    // Upstream forgets a slot's tokens when a task has other adapters, so the store must have them before that.
    void clear_if_adapters_differ(int32_t id, const server_task &task);

    // The tokens that a slot's new task would not have to read.
    int64_t reusable(int32_t slot);

    // Before the first tokens of that task are read. Later calls for the same task do nothing.
    std::optional<cache_lookup> claim(int32_t slot, bool may_reuse);

    // Before upstream fills the slot in some other way. The store keeps its conversation.
    void clear(int32_t slot);

    // The slot reads no prompt. What a request that hung up had planned must not be taken from another's drafts.
    void drop_places(int32_t slot) { slots[slot].places.clear(); }

    // Whether the batch must end after so many tokens of the slot's prompt, for a memory that takes no snapshots.
    bool ends_batch(int32_t slot, int64_t tokens) const;

    // After a decode.
    void collect(const batch_rows &batch);

    // These start a copy to the host, if there is one to make. The second waits for it, and says whether there is more.
    void copy_beside_round();
    bool copy_while_idle();

    // What a task's sequence needs to go on with the same bits, in any slot.
    struct parked_sequence {
        const checkpoint *memory;
        slot_record record;
        drafter::bookmark drafts;
    };

    obstacle parking_obstacle() const;

    // The tokens that a task without a slot would have to read.
    int64_t unread(const server_task &task) const;

    // Between steps. The slot keeps its tokens, for `next` if there is one. Nothing if the host has no room.
    std::optional<parked_sequence> park(int32_t slot, const server_task *next);

    // Empties an idle slot and loads the sequence, whose tokens are given if it generates. False if busy slots fill a
    // unified cache.
    bool resume(int32_t slot, parked_sequence &parked, const server_tokens *reply_so_far);
    void discard(const parked_sequence &parked) { store.discard(parked.memory); }

    // For the routes under /slots. `save` and `restore` follow upstream's part, and return the bytes of ours.
    size_t save(int32_t slot, const std::string &path, size_t upstream_bytes);
    slot_appendix prepare_restore(int32_t slot, const std::string &path);
    size_t restore(int32_t slot, const std::string &path, size_t upstream_bytes, const slot_appendix &saved);
    void erase(int32_t slot) { store.erase(slot); }

  private:
    const common_params &params;
    common_speculative *const speculation;
    const sequence_memory memory;
    const model_samples samples, samples_of_version_1;
    std::vector<slot_record> slots;
    checkpoint_store store;
    std::optional<transfer> round_copy;                   // which ends with the round's decode
    std::chrono::steady_clock::time_point next_copy = {}; // beside a round

    std::string key_of(const std::vector<common_adapter_lora_info> &adapters) const;
    std::string key_for(const server_task &task) const;
    bool takes_snapshots() const;
    bool clear_room_for(int32_t slot, int64_t more_tokens);
    prefix held_by(int32_t slot) const;
    std::vector<prefix> read_slots() const;
    void keep_end(int32_t slot, const prefix &next);
    void plan(int32_t slot, const checkpoint_store::restored &start);
    recurrent_state state_now(int32_t slot) const;
};

} // namespace ambient
