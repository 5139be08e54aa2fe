//! The terms that no header gives. `bench/check_plan.py` compares them with a card.

pub const MIB: u64 = 1 << 20;

/// The CUDA context, the loaded kernels and cuBLAS. Larger on cards with more multiprocessors.
pub fn cuda_context(architecture: u32) -> u64 {
    match architecture {
        ..=86 => 300 * MIB,
        87..=89 => 440 * MIB,
        _ => 620 * MIB,
    }
}

/// The pipelines, command buffers and staging memory of a Vulkan device.
pub const VULKAN_DRIVER: u64 = 300 * MIB;

/// F32 values live at once per token of a micro-batch, in multiples of the feed-forward width...
pub const LIVE_FEED_FORWARD_ROWS: u64 = 2;
/// ...and in multiples of the embedding width.
pub const LIVE_EMBEDDING_ROWS: u64 = 2;
/// The same for a drafter that only enters keys and values.
pub const LIVE_DRAFTER_ROWS: u64 = 5;
/// The engine's attention leaves about so many parts for each head of a wide batch, each of so many bytes.
pub const ATTENTION_PARTS: u64 = 2048;
pub const ATTENTION_PART_BYTES: u64 = 1040;
/// The attention mask, per token of a micro-batch and position of a slot.
pub const MASK_BYTES: u64 = 2;
/// The backend's scratch pool once warm, per token of a micro-batch and feed-forward input.
pub const SCRATCH_BYTES: u64 = 2;
/// The engine's GEMM scratch, which the model's context keeps in that pool from its first wide batch on.
pub const KEPT_SCRATCH: u64 = 64 * MIB;
/// A projector's compute buffer for its largest image.
pub const PROJECTOR_COMPUTE: u64 = 250 * MIB;

/// A stock server keeps about one checkpoint per this many tokens of a slot...
pub const STOCK_CHECKPOINT_SPACING: u64 = 8192;
/// ...and this many more near the end of the last prompt.
pub const STOCK_RECENT_CHECKPOINTS: u64 = 4;

/// The server process on the host without its buffers: code, vocabulary and tokeniser.
pub const HOST_PROCESS: u64 = 400 * MIB;
/// Extra room under WSL, where a nearly full card is silently paged to host memory.
pub const WSL_HEADROOM: u64 = 1024 * MIB;
