// A drafter as one of upstream's kinds of speculation, whose interface differs between the trees. Only speculative.cpp
// can include this: the base class is private to it.
#pragma once

#include "ambient/tree/batch.h"

#include <algorithm>
#include <memory>

namespace ambient {

template <typename Drafter> class speculation : public common_speculative_impl {
  public:
    speculation(std::unique_ptr<Drafter> drafter, uint32_t sequences, [[maybe_unused]] int32_t longest)
#if AMBIENT_TREE_TELLS_DRAFTERS_THEIR_LENGTH
        : common_speculative_impl(COMMON_SPECULATIVE_TYPE_DRAFT_MTP, sequences, longest),
#else
        : common_speculative_impl(COMMON_SPECULATIVE_TYPE_DRAFT_MTP, sequences),
#endif
          drafter(std::move(drafter)) {
    }

    void begin(llama_seq_id, const llama_tokens &) override {}

    // Rejected rows are dropped by position, when the next ones come.
    void accept(llama_seq_id, uint16_t, bool) override {}

#if AMBIENT_TREE_DRAFTS_FROM_BATCH_OBJECTS
    bool process(const common_batch &batch) override { return drafter->follow(rows_of(batch)); }
#else
    bool process(const llama_batch &batch) override { return drafter->follow(rows_of(batch)); }
#endif

    void draft(common_speculative_draft_params_vec &all) override {
        std::vector<typename Drafter::request> requests;
        for (llama_seq_id sequence = 0; sequence < llama_seq_id(all.size()); sequence++) {
            if (const common_speculative_draft_params &asked = all[sequence]; asked.drafting) {
                requests.push_back({sequence, asked.id_last, asked.result});
            }
        }
        drafter->draft(requests);
    }

    bool get_state(llama_seq_id sequence, std::vector<uint8_t> &saved) const override {
        return drafter->save(sequence, saved);
    }

    void set_state(llama_seq_id sequence, const std::vector<uint8_t> &saved) override {
        drafter->load(sequence, saved);
    }

  private:
    const std::unique_ptr<Drafter> drafter;
};

} // namespace ambient
