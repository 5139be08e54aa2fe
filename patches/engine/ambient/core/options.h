// What the engine has once in a process.
#pragma once

#include "llama.h"

#include <atomic>
#include <string>

namespace ambient {

enum class disk_contents { off, instructions, conversations };

// The engine's flags. Contexts are made from a struct that differs between the trees, so they read these as they are
// made.
struct engine_options {
    int32_t device_checkpoints = 16;
    int32_t draft_vocabulary = 0; // draft among this many tokens that the model has lately ranked high; 0 for all
    int32_t draft_window = 0;     // of the last tokens, which the drafter attends to; 0 for all
    int32_t copied_drafts = 0;    // that a round may have beyond the drafter's usual number
    int32_t prefetch_kib = 2048;  // of the next weights, which the card starts on as a product ends
    int32_t queue_limit = 64;     // requests that may wait ahead of a new one; 0 for any number
    int32_t disk_mib = 8192;
    disk_contents disk_keeps = disk_contents::instructions;
    std::string draft_costs;    // a cost_table; without one they are measured
    std::string disk_directory; // without one, nothing is kept
};
LLAMA_API engine_options &options();

// For /metrics.
struct engine_statistics {
    std::atomic<uint64_t> device_capacity{0}, on_device{0}, spills{0}, hits{0}, misses{0}, reprocessed_tokens{0};
    std::atomic<uint64_t> hand_overs{0}, amended_hand_overs{0}, round_graphs{0}, sifted_rows{0}, fetched_rows{0},
        shared_passes{0};
    std::atomic<uint64_t> checkpoints{0}, host_bytes{0}, disk_bytes{0}, loaded_tokens{0};
    std::atomic<uint64_t> parked{0}, parks{0}, refused_parks{0};
    std::atomic<bool> is_copying{false}, is_writing{false};
};
LLAMA_API engine_statistics &statistics();

} // namespace ambient
