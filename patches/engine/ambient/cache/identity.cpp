#include "ambient/cache/identity.h"

#include "ambient/core/switches.h"
#include "ambient/tree/batch.h"
#include "llama-context.h"

#include <filesystem>

namespace ambient {

uint64_t sample_of(const std::string &path, hash_kind kind) {
    constexpr uint64_t samples = 1024;
    const uint64_t size = std::filesystem::file_size(path);
    checksum sum = {size, kind};
    std::ifstream file(path, std::ios::binary);
    std::vector<char> sample(std::min<uint64_t>(size, 1024));
    for (uint64_t i = 0; i <= samples; i++) {
        file.seekg((size - sample.size()) * i / samples).read(sample.data(), sample.size());
        sum.add(sample.data(), sample.size());
    }
    return sum.value;
}

uint64_t identity_of(const sequence_memory &memory, const std::vector<std::string> &files) {
    checksum sum = {disabled_features()};
    for (const std::string &path : files) {
        const uint64_t marks[] = {sample_of(path),
                                  uint64_t(std::filesystem::last_write_time(path).time_since_epoch().count())};
        sum.add(marks, sizeof marks);
    }
    // These hardly move the first positions, so the probe would miss a small change.
    const llama_cparams &given = memory.model->get_cparams();
    const double rope[] = {given.rope_freq_base,  given.rope_freq_scale,  double(given.n_ctx_orig_yarn),
                           given.yarn_ext_factor, given.yarn_attn_factor, given.yarn_beta_fast,
                           given.yarn_beta_slow};
    sum.add(rope, sizeof rope);

    const batch_rows rows = {{1, 0, 0, false}, {2, 1, 0, false}, {3, 2, 0, true}};
    checkpoint probe;
    probe.tokens = int64_t(rows.size());
    memory.clear(0);
    transfer copies(*memory.host);
    const bool is_saved = decode_rows(memory.model, rows) == 0 && memory.save_pages(copies, 0, probe, 1);
    memory.clear(0);
    require(is_saved, "the model failed to decode");
    probe.pages[0]->rows->for_each_block([&](uint8_t *start, size_t bytes) { sum.add(start, bytes); });
    return sum.value;
}

} // namespace ambient
