// A drafter as one of upstream's kinds of speculation, whose interface differs between the trees. Only speculative.cpp
// can include this: the base class is private to it.
#pragma once

#include <algorithm>
#include <memory>

namespace ambient {

template <typename Drafter> class speculation : public common_speculative_impl {
  public:
    speculation(std::unique_ptr<Drafter> drafter, uint32_t sequences)
        : common_speculative_impl(COMMON_SPECULATIVE_TYPE_DRAFT_MTP, sequences), drafter(std::move(drafter)) {}

    void begin(llama_seq_id, const llama_tokens &) override {}

    // Rejected rows are dropped by position, when the next ones come.
    void accept(llama_seq_id, uint16_t, bool) override {}

    bool process(const llama_batch &batch) override { return drafter->follow(batch); }

    void draft(common_speculative_draft_params_vec &requests) override {
        const bool is_alone = std::count_if(requests.begin(), requests.end(), [](auto &r) { return r.drafting; }) == 1;
        for (llama_seq_id sequence = 0; sequence < llama_seq_id(requests.size()); sequence++) {
            if (const common_speculative_draft_params &request = requests[sequence]; request.drafting) {
                *request.result = drafter->draft(sequence, *request.prompt, request.id_last, is_alone);
            }
        }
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
