//! Device and host memory, item by item, from headers and a profile.

pub mod empirical;
mod fit;
mod remedies;
mod shape;

pub use fit::{Available, Fit};
pub use remedies::{Remedy, Search};
pub use shape::Shape;

use super::features::Forecast;
use super::profile::Profile;
use crate::model::gguf::{Header, Tensor, TensorType};
use crate::model::inspect::{Dflash, HEAD};
use anyhow::{Context, Result};
use empirical::MIB;
use serde::Serialize;
use shape::WeightBytes;

/// llama.cpp rounds each slot's context up to this.
const CONTEXT_STEP: u64 = 256;
const F32_BYTES: u64 = 4;
/// The items that `--no-kv-offload` keeps in host memory.
const CACHES: [&str; 3] = ["KV", "recurrent state", "draft KV"];

/// Everything but the profile that a plan depends on.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub target: &'a Header,
    pub drafting: Drafting<'a>,
    pub projector_bytes: u64,
    pub adapter_bytes: u64,
    pub forecast: &'a Forecast,
    /// The card's compute capability; `None` when the model runs on the CPU.
    pub architecture: Option<u32>,
    pub on_vulkan: bool,
    /// The most tokens that a round drafts by copying from the context.
    pub copied_drafts: u64,
    pub draft_head_on_host: bool,
    /// The KV caches and the recurrent state stay in host memory, though the layers run on a card.
    pub caches_on_host: bool,
    /// All slots share one KV cache, so each attends over all of it.
    pub unified_cache: bool,
    /// The products on the card go through mainline's reference path, which unpacks a whole matrix to F16.
    pub unpacks_matrices: bool,
    pub available: Available,
}

#[derive(Clone, Copy)]
pub enum Drafting<'a> {
    Off,
    /// With the MTP block in the target's file.
    Inside,
    With(&'a Header),
}

#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    pub slots: u64,
    pub tokens_per_slot: u64,
    pub kv_bytes_per_token: u64,
    pub device: Vec<Item>,
    pub host: Vec<Item>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Item {
    pub name: &'static str,
    /// After loading and warming up.
    pub loaded_bytes: u64,
    pub peak_bytes: u64,
}

impl Item {
    fn fixed(name: &'static str, bytes: u64) -> Self {
        Self { name, loaded_bytes: bytes, peak_bytes: bytes }
    }

    pub fn total(items: &[Self]) -> Self {
        let sum = |bytes: fn(&Self) -> u64| items.iter().map(bytes).fold(0, u64::saturating_add);
        Self { name: "total", loaded_bytes: sum(|item| item.loaded_bytes), peak_bytes: sum(|item| item.peak_bytes) }
    }
}

impl Plan {
    pub fn new(profile: &Profile, subject: &Subject) -> Result<Self> {
        let Subject { forecast, architecture, caches_on_host, .. } = *subject;
        let shape = Shape::of(subject.target).context("cannot plan for this model")?;
        let cache_type = |name: &str| TensorType::named(name).with_context(|| format!("{name} is not a cache type"));
        let cache_types = [cache_type(&profile.cache_type_k)?, cache_type(&profile.cache_type_v)?];
        let total = Some(profile.context_total()).filter(|&total| total > 0).unwrap_or(shape.trained_context);
        let tokens_per_slot = (total / profile.slots).next_multiple_of(CONTEXT_STEP);
        let tokens =
            if subject.unified_cache { total.next_multiple_of(CONTEXT_STEP) } else { tokens_per_slot * profile.slots };
        let sizing = Sizing { profile, subject, tokens, tokens_per_slot };
        let kv_bytes_per_token = shape.attention_layers * shape.layer_token_bytes(cache_types[0], cache_types[1])?;
        let weights = WeightBytes::of(subject.target, shape.layers);
        let draft = sizing.draft(&shape, weights)?;

        let is_drafting = !matches!(subject.drafting, Drafting::Off);
        let (depth, journal_depth) = if is_drafting { (profile.draft_max, sizing.journal_depth()) } else { (0, 0) };
        // Without the journal, a slot keeps a state for each draft position.
        let (states, journal) =
            if forecast.is_on("state") { (1, shape.journal_bytes(journal_depth)) } else { (1 + depth, 0) };
        let (pooled, host_checkpoint_bytes) = sizing.checkpoints(&shape, draft.kv);

        let layered = [
            Item::fixed("weights", weights.trunk),
            Item::fixed("KV", kv_bytes_per_token.saturating_mul(sizing.tokens)),
            Item::fixed("recurrent state", shape.state_bytes * states * profile.slots),
            Item::fixed("journal", journal * profile.slots),
            // The warm-up request takes the first two.
            Item {
                name: "checkpoint pool",
                loaded_bytes: shape.state_bytes * pooled.min(2),
                peak_bytes: shape.state_bytes * pooled,
            },
            Item::fixed("LoRA", subject.adapter_bytes),
            // The engine keeps a second form of an adapter, for its own products.
            Item::fixed("LoRA terms", if forecast.is_on("matvec") { subject.adapter_bytes } else { 0 }),
        ];
        let is_partly_offloaded = architecture.is_some() && (1..shape.layers).contains(&profile.gpu_layers);
        let compute = sizing.compute(&shape, cache_types, caches_on_host || is_partly_offloaded);
        let projector_compute = if subject.projector_bytes > 0 { empirical::PROJECTOR_COMPUTE } else { 0 };
        let whole = [
            Item::fixed("draft weights", draft.weights),
            Item::fixed("draft KV", draft.kv),
            Item::fixed("compute", compute.saturating_add(sizing.target_scratch(&shape))),
            Item::fixed("draft compute", draft.compute),
            Item::fixed("draft features", draft.features),
            Item::fixed("projector", subject.projector_bytes + projector_compute),
        ];
        let mut host = vec![
            Item::fixed("process", empirical::HOST_PROCESS),
            Item::fixed("token embedding", weights.embedding + draft.embedding),
            Item { name: "checkpoints", loaded_bytes: 0, peak_bytes: host_checkpoint_bytes },
            sizing.host_cache(&shape),
        ];
        let mut device = Vec::new();
        if let Some(architecture) = architecture {
            // The head counts as one more layer.
            let all = shape.layers + 1;
            let layered = layered.map(|item| (item, profile.gpu_layers.min(all)));
            for (item, offloaded) in layered.into_iter().chain(whole.map(|item| (item, all))) {
                let stays =
                    caches_on_host && CACHES.contains(&item.name) || profile.mmproj_on_host && item.name == "projector";
                let (near, far) = split(item, if stays { 0 } else { offloaded }, all);
                device.push(near);
                host.push(far);
            }
            device.push(match subject.on_vulkan {
                true => Item::fixed("Vulkan driver", empirical::VULKAN_DRIVER),
                false => Item::fixed("CUDA context", empirical::cuda_context(architecture)),
            });
            host.push(Item::fixed("inputs", sizing.inputs(&shape).saturating_mul(1 + u64::from(is_drafting))));
        } else {
            host.extend(layered.into_iter().chain(whole));
        }
        device.retain(|item| item.peak_bytes > 0);
        host.retain(|item| item.peak_bytes > 0);
        Ok(Self { slots: profile.slots, tokens_per_slot, kv_bytes_per_token, device, host })
    }
}

/// The share of an item that `layers` of `all` take, and the rest.
fn split(item: Item, layers: u64, all: u64) -> (Item, Item) {
    let share = |bytes: u64| (u128::from(bytes) * u128::from(layers) / u128::from(all)) as u64;
    let near = Item { loaded_bytes: share(item.loaded_bytes), peak_bytes: share(item.peak_bytes), ..item };
    let (loaded_bytes, peak_bytes) = (item.loaded_bytes - near.loaded_bytes, item.peak_bytes - near.peak_bytes);
    (near, Item { loaded_bytes, peak_bytes, ..item })
}

#[derive(Default)]
struct DraftBytes {
    embedding: u64,
    weights: u64,
    kv: u64,
    compute: u64,
    features: u64,
}

/// The buffers that grow with the context and the batch.
struct Sizing<'a> {
    profile: &'a Profile,
    subject: &'a Subject<'a>,
    /// Over all slots.
    tokens: u64,
    tokens_per_slot: u64,
}

impl Sizing<'_> {
    /// Copied drafts deepen the journal only as far as a micro-batch holds them for every slot.
    fn journal_depth(&self) -> u64 {
        let room = (self.ubatch() / self.profile.slots).saturating_sub(2 + self.profile.draft_max);
        self.profile.draft_max + self.subject.copied_drafts.min(room)
    }

    fn pools_checkpoints(&self) -> bool {
        self.subject.forecast.is_on("state") && self.subject.forecast.is_on("checkpoints")
    }

    /// How many keys a token may attend to.
    fn keys(&self) -> u64 {
        if self.subject.unified_cache { self.tokens } else { self.tokens_per_slot }
    }

    fn ubatch(&self) -> u64 {
        self.profile.ubatch.min(self.profile.batch).min(self.tokens)
    }

    fn draft(&self, target: &Shape, target_weights: WeightBytes) -> Result<DraftBytes> {
        let dflash = if let Drafting::With(header) = self.subject.drafting { Dflash::of(header) } else { None };
        let (shape, embedding, weights) = match self.subject.drafting {
            Drafting::Off => return Ok(DraftBytes::default()),
            Drafting::Inside => (*target, 0, target_weights.mtp),
            Drafting::With(header) => {
                let shape = Shape::of(header).context("cannot plan for this drafter")?;
                let weights = WeightBytes::of(header, shape.layers);
                let unused = header.tensor(HEAD).filter(|_| self.subject.draft_head_on_host);
                (shape, weights.embedding, weights.trunk + weights.mtp - unused.and_then(Tensor::bytes).unwrap_or(0))
            }
        };
        let [keys, values] = [&self.profile.draft_cache_type_k, &self.profile.draft_cache_type_v]
            .map(|name| name.as_deref().and_then(TensorType::named).unwrap_or(TensorType::F16));
        let token_bytes = shape.layer_token_bytes(keys, values)?;
        if let Some(dflash) = dflash {
            let (kv, compute) = self.block_drafting(&dflash, &shape, token_bytes);
            return Ok(DraftBytes { embedding, weights, kv, compute, features: self.features(&dflash, target) });
        }
        let layers = if shape.mtp_layers > 0 { shape.mtp_layers } else { shape.attention_layers };
        let kv = (layers * token_bytes).saturating_mul(self.tokens);
        // A chained drafter only enters a prompt's keys and values.
        let compute = match self.subject.forecast.is_on("draft-chain") {
            true => self.ubatch() * shape.width * empirical::LIVE_DRAFTER_ROWS * F32_BYTES,
            false => self.compute(&shape, [keys, values], self.subject.caches_on_host),
        };
        let compute = compute.saturating_add(self.scratch(&shape));
        Ok(DraftBytes { embedding, weights, kv, compute, features: 0 })
    }

    /// A DFlash drafter's cache and its graph's buffer, which llama.cpp sizes for the logits of a whole micro-batch.
    fn block_drafting(&self, dflash: &Dflash, shape: &Shape, token_bytes: u64) -> (u64, u64) {
        let (window, windowed) =
            (dflash.window.unwrap_or(0).min(self.tokens), dflash.windowed_layers.min(shape.layers));
        let windows = match self.subject.unified_cache {
            true => (window * self.profile.slots + self.ubatch()).next_multiple_of(CONTEXT_STEP),
            false => (window + self.ubatch()).next_multiple_of(CONTEXT_STEP) * self.profile.slots,
        };
        let cells = windowed * windows.min(self.tokens) + (shape.layers - windowed) * self.tokens;
        // Without a selector, the samplers run in the graph, on a copy of the logits.
        let copies = if dflash.version == 1 { 2 } else { 1 };
        let logits =
            self.ubatch() * (copies * shape.vocabulary + empirical::LIVE_DRAFTER_ROWS * shape.width) * F32_BYTES;
        (cells.saturating_mul(token_bytes), logits + self.scratch(shape))
    }

    /// The model keeps the input of each layer that the drafter reads, in its graph and again for a whole batch.
    fn features(&self, dflash: &Dflash, target: &Shape) -> u64 {
        let layers = (dflash.target_layers.len() as u64).min(target.layers);
        layers * target.width * F32_BYTES * (self.ubatch() + self.profile.batch.min(self.tokens))
    }

    /// How many checkpoints the device's pool holds at most, and the bytes of those on the host that no budget covers.
    fn checkpoints(&self, shape: &Shape, draft_kv: u64) -> (u64, u64) {
        let Profile { checkpoints, device_checkpoints, slots, cache_ram_mib, .. } = *self.profile;
        if shape.state_bytes == 0 {
            return (0, 0);
        }
        if self.pools_checkpoints() {
            let pooled = device_checkpoints.min(checkpoints * slots);
            let has_pool = pooled > 0 && self.subject.architecture.is_some();
            let is_bounded = cache_ram_mib.is_some_and(|budget| budget > 0 || budget == 0 && has_pool);
            let unbounded = if is_bounded { 0 } else { checkpoints * slots - pooled };
            return (pooled, shape.state_bytes.saturating_mul(unbounded));
        }
        let kept = self.tokens_per_slot / empirical::STOCK_CHECKPOINT_SPACING + empirical::STOCK_RECENT_CHECKPOINTS;
        // Each also holds the drafter's cache up to its position, which is half of it on average.
        (0, (shape.state_bytes * slots + draft_kv / 2).saturating_mul(kept.min(checkpoints)))
    }

    /// The engine locks room for some states at once, and those that a batch pushes off the card may pass its budget.
    fn host_cache(&self, shape: &Shape) -> Item {
        let budget = self.profile.cache_ram_mib.unwrap_or(0);
        let state = if self.pools_checkpoints() && budget != 0 { shape.state_bytes } else { 0 };
        let peak_bytes = u64::try_from(budget).unwrap_or(0) * MIB + 6 * state;
        Item { name: "host cache", loaded_bytes: 3 * state, peak_bytes }
    }

    /// The mask and the embedded tokens of one micro-batch, which exist on both sides.
    fn inputs(&self, shape: &Shape) -> u64 {
        let mask = if self.subject.forecast.is_on("bundles") { 0 } else { self.keys() * empirical::MASK_BYTES };
        self.ubatch() * (mask + 2 * shape.width * F32_BYTES)
    }

    /// The graph's buffer: its inputs, and the largest of what attention, feed-forward and head hold at once.
    fn compute(&self, shape: &Shape, [key, value]: [TensorType; 2], has_cache_on_host: bool) -> u64 {
        let row = empirical::LIVE_FEED_FORWARD_ROWS * shape.feed_forward + empirical::LIVE_EMBEDDING_ROWS * shape.width;
        let feed_forward = self.ubatch() * row * F32_BYTES;
        let attention = if self.profile.flash_attention == "off" {
            self.ubatch() * self.keys() * shape.heads * F32_BYTES
        } else if self.subject.forecast.is_on("attention") {
            self.ubatch().max(empirical::ATTENTION_PARTS) * shape.heads * empirical::ATTENTION_PART_BYTES
        } else {
            // Flash attention widens one layer's quantised cache to f16.
            let widened = |kind, width: u64| if kind == TensorType::F16 { 0 } else { 2 * width };
            (widened(key, shape.key_width) + widened(value, shape.value_width)) * self.tokens
        };
        let outputs = self.profile.slots * (1 + self.profile.draft_max + self.subject.copied_drafts);
        let logits = outputs * shape.vocabulary * F32_BYTES;
        // A cache that stays on the host is copied to the card a layer at a time.
        let layer_bytes = shape.layer_token_bytes(key, value).unwrap_or(0).saturating_mul(self.tokens);
        let staged = if has_cache_on_host { layer_bytes } else { 0 };
        self.inputs(shape) + staged + feed_forward.max(attention + feed_forward / 2).max(logits)
    }

    fn scratch(&self, shape: &Shape) -> u64 {
        self.ubatch() * shape.feed_forward * empirical::SCRATCH_BYTES
    }

    fn target_scratch(&self, shape: &Shape) -> u64 {
        let unpacked = if self.subject.unpacks_matrices { 2 * shape.width * shape.feed_forward } else { 0 };
        let is_ours = self.subject.architecture.is_some() && self.subject.forecast.has_own_graph;
        let kept = if is_ours && !self.subject.on_vulkan { empirical::KEPT_SCRATCH } else { 0 };
        (self.scratch(shape) + unpacked).max(kept)
    }
}
