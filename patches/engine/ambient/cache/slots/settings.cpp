#include "ambient/cache/slots/settings.h"

#include "ambient/core/options.h"
#include "log.h"

namespace ambient {
namespace {

std::vector<std::string> adapter_files(const common_params &params) {
    std::vector<std::string> files;
    for (const common_adapter_lora_info &adapter : params.lora_adapters) {
        files.push_back(adapter.path);
    }
    return files;
}

} // namespace

bool uses(const common_params &params, common_speculative_type type) {
    const auto &types = params.speculative.types;
    return std::find(types.begin(), types.end(), type) != types.end();
}

bool needs_checkpoints(const llama_context *context) {
    const llama_model *model = llama_get_model(context);
    return llama_model_is_hybrid(model) && llama_model_n_swa(model) == 0;
}

obstacle checkpoint_obstacle(const llama_context *model, const llama_context *drafter, const common_params &params) {
    if (params.n_ctx_checkpoints <= 0) {
        return obstacle::no_checkpoints;
    }
    for (const common_adapter_lora_info &adapter : params.lora_adapters) {
        if (llama_adapter_get_alora_n_invocation_tokens(adapter.ptr) > 0) {
            return obstacle::late_adapter;
        }
    }
    return sequence_memory::obstacle(model, drafter);
}

model_samples samples_of(const common_params &params, hash_kind kind) {
    return {params.model.path, adapter_files(params), kind};
}

// Where no state can lie on the card, 0 would leave no checkpoint at all, so only their number is bounded then.
cache_budgets budgets_of(const sequence_memory &memory, const common_params &params) {
    const bool has_pool = memory.pool && options().device_checkpoints > 0;
    const bool is_bounded = params.cache_ram_mib > 0 || (params.cache_ram_mib == 0 && has_pool);
    return {size_t(params.n_ctx_checkpoints), is_bounded ? size_t(params.cache_ram_mib) << 20 : SIZE_MAX,
            params.cache_ram_mib != 0 && memory.token_bytes() > 0};
}

std::unique_ptr<disk_mirror> open_disk(const sequence_memory &memory, const common_params &params) try {
    const engine_options &asked = options();
    if (asked.disk_directory.empty() || asked.disk_keeps == disk_contents::off || asked.disk_mib == 0 ||
        !budgets_of(memory, params).keeps_pages) {
        disk_mirror::trim_folders(asked.disk_directory, {}, SIZE_MAX);
        return nullptr;
    }
    std::vector<std::string> files = adapter_files(params);
    files.insert(files.end(), {"/proc/self/exe", params.model.path, params.mmproj.path,
                               memory.drafter ? params.speculative.draft.mparams.path : ""});
    files.erase(std::remove(files.begin(), files.end(), ""), files.end());
    return std::make_unique<disk_mirror>(disk_mirror::settings{asked.disk_directory, identity_of(memory, files),
                                                               size_t(asked.disk_mib) << 20,
                                                               asked.disk_keeps == disk_contents::conversations});
} catch (const std::exception &error) {
    LOG_WRN("ambient: nothing will be cached on disk: %s\n", error.what());
    return nullptr;
}

} // namespace ambient
