// The engine's part of /metrics.
#pragma once

#include "ambient/core/options.h"

#include <string>
#include <tuple>

namespace ambient {

inline std::string prometheus_lines() {
    const engine_statistics &now = statistics();
    const std::tuple<std::string, const char *, uint64_t, const char *> metrics[] = {
        {"requests_parked", "gauge", now.parked, "Replies and prompts that have given up their slots"},
        {"parks_total", "counter", now.parks, "Times that a reply or a prompt gave up its slot"},
        {"parks_refused_total", "counter", now.refused_parks, "Times that one kept its slot for want of host memory"},
        {"checkpoints", "gauge", now.checkpoints, "Checkpoints in the store"},
        {"cache_host_bytes", "gauge", now.host_bytes, "Host memory that counts against --cache-ram"},
        {"cache_disk_bytes", "gauge", now.disk_bytes, "Size of this server's cache on disk"},
        {"cache_copying", "gauge", now.is_copying, "1 while copies to the host are due"},
        {"cache_writing", "gauge", now.is_writing, "1 while the disk is behind the host"},
        {"prompt_tokens_loaded_total", "counter", now.loaded_tokens, "Prompt tokens that were copied from the host"},
        {"checkpoints_device", "gauge", now.on_device, "Checkpoints in the device pool"},
        {"checkpoints_device_capacity", "gauge", now.device_capacity, "Size of the device pool"},
        {"checkpoint_hits_total", "counter", now.hits, "Prompts that restarted at a checkpoint"},
        {"checkpoint_misses_total", "counter", now.misses,
         "Prompts that shared over 32 tokens with the cache but no checkpoint"},
        {"checkpoint_spills_total", "counter", now.spills, "Checkpoints moved from the device to the host"},
        {"prompt_tokens_reprocessed_total", "counter", now.reprocessed_tokens,
         "Cached prompt tokens that were decoded again"},
        {"draft_hand_overs_total", "counter", now.hand_overs, "Rounds whose pass was prepared while the drafter ran"},
        {"draft_hand_overs_amended_total", "counter", now.amended_hand_overs,
         "Those of them whose launch waited for the host to add copies or to time the drafter"},
        {"round_graphs_built_total", "counter", now.round_graphs, "Graphs that were built for a new shape of round"},
        {"shared_passes_total", "counter", now.shared_passes,
         "Passes of the model that served several slots as one bundle"},
        {"logit_rows_sifted_total", "counter", now.sifted_rows,
         "Tokens sampled from the highest logits that the device kept"},
        {"logit_rows_fetched_total", "counter", now.fetched_rows, "Times that a sampler needed a sifted row whole"},
    };
    std::string text;
    for (const auto &[name, type, value, help] : metrics) {
        const std::string full = "ambient:" + name + " ";
        text += "# HELP " + full + help + "\n# TYPE " + full + type + "\n" + full + std::to_string(value) + "\n";
    }
    return text;
}

} // namespace ambient
