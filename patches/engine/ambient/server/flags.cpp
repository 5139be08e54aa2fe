#include "ambient/server/flags.h"

#include "ambient/core/options.h"
#include "ambient/draft/costs.h"
#include "ambient/ops/layout.h"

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

void set_disk_directory(common_params &, const std::string &path) { options().disk_directory = path; }

void set_draft_costs(common_params &, const std::string &table) {
    if (!table.empty()) {
        cost_table::parse(table);
    }
    options().draft_costs = table;
}

void set_disk_contents(common_params &, const std::string &name) {
    const std::string names[] = {"off", "instructions", "conversations"};
    const auto found = std::find(std::begin(names), std::end(names), name);
    if (found == std::end(names)) {
        throw std::invalid_argument("give off, instructions or conversations");
    }
    options().disk_keeps = disk_contents(found - names);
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
    const auto text = [&](const char *flag, const char *value, const char *variable,
                          void (*set)(common_params &, const std::string &), const char *help) {
        add(common_arg({flag}, value, help, set).set_env(variable).set_examples({LLAMA_EXAMPLE_SERVER}));
    };
    text("--prefix-cache-dir", "PATH", "LLAMA_ARG_PREFIX_CACHE_DIR", set_disk_directory,
         "where checkpoints outlive a restart (default: nowhere)");
    text("--prefix-cache-keep", "WHAT", "LLAMA_ARG_PREFIX_CACHE_KEEP", set_disk_contents,
         "what is kept there: off, instructions or conversations (default: instructions)");
    count("--prefix-cache-mib", "LLAMA_ARG_PREFIX_CACHE_MIB", set_count<&engine_options::disk_mib>,
          "the most that is kept there, in MiB (default: 8192)");
    count("--queue-limit", "LLAMA_ARG_QUEUE_LIMIT", set_count<&engine_options::queue_limit>,
          "answer 429 to a request that would wait for a slot behind N others; 0 for no limit (default: 64)");
    count("--weight-prefetch", "LLAMA_ARG_WEIGHT_PREFETCH", set_count<&engine_options::prefetch_kib, 16384>,
          "KiB of the next weights that the card reads ahead while decoding, at most 16384 (default: 4096)");
    count("--spec-draft-vocab", "LLAMA_ARG_SPEC_DRAFT_VOCAB", set_count<&engine_options::draft_vocabulary>,
          "an MTP drafter starts with the N tokens that the model has lately ranked highest (default: 0, all tokens)");
    count("--spec-draft-window", "LLAMA_ARG_SPEC_DRAFT_WINDOW", set_count<&engine_options::draft_window>,
          "an MTP drafter attends only to the first 1024 tokens and the last N (default: 0, all tokens)");
    count("--spec-draft-copy", "LLAMA_ARG_SPEC_DRAFT_COPY",
          set_count<&engine_options::copied_drafts, narrow_columns - 1>,
          "allow N more drafts than --spec-draft-n-max, copied from text or from an MTP drafter, and at most 31 in all "
          "(default: 0)");
    text("--spec-draft-costs", "TABLE", "AMBIENT_DRAFT_COSTS", set_draft_costs,
         "choose drafts by these milliseconds of passes by their columns and of a draft step, as in "
         "1=4.0,16=5.8,step=0.3 (default: measured)");
}

} // namespace ambient
