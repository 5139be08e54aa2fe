// Parks long work when requests find no free slot. The whole of upstream's slot is moved aside, with its task, samplers
// and text, and its sequence goes to the store. To upstream the slot is then idle, and the client hears nothing.
#pragma once

#include "ambient/cache/slots/keeper.h"
#include "ambient/server/requests/recording.h"
#include "ambient/server/sharing.h"
#include "server-queue.h"

#include <list>
#include <map>

namespace ambient {

template <typename Slot> class parking {
  public:
    parking(std::vector<Slot> &slots, slot_keeper &keeper) : slots(slots), keeper(keeper) {}

    bool is_empty() const { return parked.empty(); }

    // A slot that was freed for the task, or a busy one if the free ones are due to parked work. Otherwise null.
    Slot *place_for(const server_task &task) {
        waiting.erase(task.id);
        const size_t free = free_slots();
        if (free > parked.size()) {
            return nullptr;
        }
        note_progress(false);
        const slot_sharing::claim newcomer = {task.ambient_ticket.priority, keeper.unread(task)};
        if (free > 0 && !rules.keeps_from(newcomer, free)) {
            return nullptr;
        }
        if (fits_any_slot(task) && !task.is_parent()) {
            if (Slot *freed = free == 0 ? park(rules.yields_to(newcomer), &task) : nullptr) {
                return freed;
            }
            waiting[task.id] = newcomer;
        }
        return free > 0 ? &parked.front().slot : nullptr;
    }

    // After a decode. Upstream offers a waiting task a slot only when one is released.
    void call_waiting(server_queue &queue) {
        note_progress(true);
        offer_again_if(queue, [&](const auto &each) { return rules.yields_to(each).has_value(); });
    }

    // Between steps.
    void resume_due(server_queue &queue) {
        while (!parked.empty()) {
            note_progress(false);
            const size_t free = free_slots();
            if (offer_again_if(queue, [&](const auto &each) { return !rules.keeps_from(each, free); })) {
                return;
            }
            const int next = rules.next_to_resume();
            Slot *place = free > 0 ? least_used_free_slot() : park(rules.yields_to_parked(), nullptr);
            if (!place || !resume(find(next), *place)) {
                return;
            }
        }
    }

    void cancel(int task_id) {
        waiting.erase(task_id);
        if (const auto found = find(task_id); found != parked.end()) {
            Slot &slot = found->slot;
            slot.stats.ambient_ticket.parked_time += ggml_time_us() - found->since;
            note_released(*slot.task, slot.stats, slot.stop);
            slot.callback_on_reset(slot);
            keeper.discard(found->sequence);
            rules.discard(task_id);
            forget(found);
        }
    }

    Slot *reply_named(const std::string &id) {
        const auto has_id = [&](const parked_job &each) { return each.slot.task->params.oaicompat_cmpl_id == id; };
        const auto found = std::find_if(parked.begin(), parked.end(), has_id);
        return id.empty() || found == parked.end() ? nullptr : &found->slot;
    }

  private:
    using state = decltype(Slot::state);

    struct parked_job {
        Slot slot;
        slot_keeper::parked_sequence sequence;
        int64_t since;
    };
    using position = typename std::list<parked_job>::iterator;

    std::vector<Slot> &slots;
    slot_keeper &keeper;
    slot_sharing rules;
    std::list<parked_job> parked;
    std::map<int, slot_sharing::claim> waiting; // deferred tasks for which work could be parked

    size_t free_slots() const {
        return std::count_if(slots.begin(), slots.end(), [](const Slot &slot) { return !slot.is_processing(); });
    }

    Slot *least_used_free_slot() {
        return &*std::min_element(slots.begin(), slots.end(), [](const Slot &one, const Slot &other) {
            return std::pair(one.is_processing(), one.t_last_used) <
                   std::pair(other.is_processing(), other.t_last_used);
        });
    }

    position find(int task_id) {
        return std::find_if(parked.begin(), parked.end(),
                            [&](const auto &each) { return each.slot.task->id == task_id; });
    }

    bool fits_any_slot(const server_task &task) const {
        return task.ambient_ticket.request && (task.id_slot == -1 || slots.size() == 1);
    }

    // Further choices wait in their slots for the first one's prompt. A backend's sampler belongs to its sequence.
    // Drafts that outlast a round are to be decoded again from a state that upstream holds.
    bool may_park(const Slot &slot, bool is_in_round) const {
        const server_task &task = *slot.task;
        const bool reads_alone = slot.state == state::SLOT_STATE_PROCESSING_PROMPT && !task.is_parent();
        return (slot.state == state::SLOT_STATE_GENERATING || reads_alone) && fits_any_slot(task) &&
               !task.params.sampling.backend_sampling && (is_in_round || slot.spec_draft.empty());
    }

    void note_progress(bool is_in_round) {
        std::vector<slot_sharing::job> seated;
        for (const Slot &slot : slots) {
            if (!slot.is_processing() || slot.state == state::SLOT_STATE_STARTED ||
                slot.state == state::SLOT_STATE_WAIT_OTHER) {
                continue;
            }
            const server_task &task = *slot.task;
            const int64_t left = std::max<int64_t>(task.n_tokens() - slot.prompt.n_tokens(), 0);
            const int64_t work = task.n_tokens() - int64_t(slot.stats.n_prompt_cached) +
                                 int64_t(slot.stats.n_gen) * schedule::generated_token_work;
            seated.push_back({{task.ambient_ticket.priority, work}, task.id, work - left, may_park(slot, is_in_round)});
        }
        rules.note_progress(seated);
    }

    // The queue cannot be asked for one task, so all are offered a slot again, in their order.
    template <typename Filter> bool offer_again_if(server_queue &queue, Filter would_be_seated) {
        if (std::none_of(waiting.begin(), waiting.end(), [&](const auto &it) { return would_be_seated(it.second); })) {
            return false;
        }
        waiting.clear();
        for (size_t count = queue.queue_tasks_deferred_size(); count > 0; count--) {
            queue.pop_deferred_task(-1);
        }
        return true;
    }

    // Returns the slot that is now free, or null.
    Slot *park(std::optional<int> task_id, const server_task *newcomer) {
        if (!task_id) {
            return nullptr;
        }
        Slot &slot = *std::find_if(slots.begin(), slots.end(),
                                   [&](const Slot &each) { return each.task && each.task->id == *task_id; });
        const int64_t since = ggml_time_us();
        auto sequence = keeper.park(slot.id, newcomer);
        if (!sequence) {
            rules.spare(*task_id);
            statistics().refused_parks++;
            if (newcomer) {
                note_no_room_to_park(*newcomer);
            }
            return nullptr;
        }
        rules.park(*task_id);
        parked.push_back({std::move(slot), std::move(*sequence), since});
        statistics().parks++;
        statistics().parked = parked.size();

        // The move took some parts that belong to the slot and not to its task.
        const Slot &aside = parked.back().slot;
        slot.prompt = aside.prompt.clone();
        slot.lora = aside.lora;
        slot.callback_on_release = aside.callback_on_release;
        slot.callback_on_reset = aside.callback_on_reset;
        slot.state = state::SLOT_STATE_IDLE;
        slot.reset();
        return &slot;
    }

    bool resume(position job, Slot &place) {
        Slot &aside = job->slot;
        const bool generates = aside.state == state::SLOT_STATE_GENERATING;
        if (!keeper.resume(place.id, job->sequence, generates ? &aside.prompt.tokens : nullptr)) {
            return false;
        }
        rules.resume(aside.task->id);
        aside.stats.ambient_ticket.parked_time += ggml_time_us() - job->since;
        aside.id = place.id;
        place = std::move(aside);
        forget(job);
        return true;
    }

    void forget(position job) {
        parked.erase(job);
        statistics().parked = parked.size();
    }
};

} // namespace ambient
