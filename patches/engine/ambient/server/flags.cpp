#include "ambient/server/flags.h"

#include "ambient/ops/layout.h"
#include "ambient/ops/process.h"

#include <algorithm>
#include <stdexcept>

namespace ambient {
namespace {

template <int32_t engine_options::*Option, int Most = INT32_MAX> void set_count(common_params &, int value) {
    if (value < 0) {
        throw std::invalid_argument("give a count of 0 or more");
    }
    options().*Option = std::min(value, Most);
}

} // namespace

void add_flags(const std::function<void(common_arg)> &add) {
    const auto count = [&](const char *flag, const char *variable, void (*set)(common_params &, int),
                           const char *help) {
        add(common_arg({flag}, "N", help, set).set_env(variable).set_examples({LLAMA_EXAMPLE_SERVER}));
    };
    count("--ctx-checkpoints-device", "LLAMA_ARG_CTX_CHECKPOINTS_DEVICE",
          set_count<&engine_options::device_checkpoints>,
          "context checkpoints kept in device memory, over all slots; older ones move to the host (default: 16)");
    count("--weight-prefetch", "LLAMA_ARG_WEIGHT_PREFETCH", set_count<&engine_options::prefetch_kib, 16384>,
          "KiB of the next weights that the card reads ahead while decoding, at most 16384 (default: 4096)");
    count("--spec-draft-vocab", "LLAMA_ARG_SPEC_DRAFT_VOCAB", set_count<&engine_options::draft_vocabulary>,
          "draft only among the N tokens that the model has lately ranked highest, with an MTP drafter (default: 0, "
          "all tokens)");
    count("--spec-draft-copy", "LLAMA_ARG_SPEC_DRAFT_COPY",
          set_count<&engine_options::copied_drafts, narrow_columns - 1>,
          "after the MTP drafts, copy up to N more from the context, and at most 15 in all (default: 0)");
}

} // namespace ambient
