//! What the engine will report, told from headers and settings before anything is loaded.
//!
//! These are the engine's own rules over again. `tests/serving/test_forecast.py` holds them against its report.

use super::feature::{self, Feature, State};
use super::geometry::{self, PlainProducts};
use crate::model::gguf::Header;
use crate::model::inspect::{EMBEDDING, HEAD};
use crate::setup::profile::{Passed, Profile};

/// The most columns that the decoding kernels take.
const NARROW_COLUMNS: u64 = 16;
const MOST_SIFTED_TOKENS: u64 = 1 << 18;
const OF_ANY_MODEL: [&str; 6] = ["schedule", "verify", "hang-ups", "hand-offs", "detokenise", "sampling"];

/// What the server can put layers on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Devices {
    Cpu,
    OneCard,
    SeveralCards,
    Vulkan,
}

pub struct Conditions<'a> {
    pub has_engine: bool,
    /// For quantised caches and adapters.
    pub has_recent_kernels: bool,
    pub devices: Devices,
    pub profile: &'a Profile,
    pub passed: Passed<'a>,
    pub target: &'a Header,
    pub plain_products: PlainProducts<'a>,
    pub mtp: Mtp<'a>,
    pub adapters: &'a [Header],
    pub has_projector: bool,
}

/// Where the MTP block that drafts lies.
#[derive(Clone, Copy)]
pub enum Mtp<'a> {
    None,
    Inside,
    Apart(&'a Header),
}

/// Empty for a model whose header is not known.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    pub features: Vec<Feature>,
    /// Whether the model runs on the engine's graph rather than on upstream's.
    pub has_own_graph: bool,
    /// Whether the journal has room for copied drafts. It is made before the drafter, so also if none will come.
    pub journals_copies: bool,
}

impl Forecast {
    pub fn new(conditions: &Conditions) -> Self {
        let features = feature::table().map(|(name, cost)| {
            let (state, why) = conditions.verdict(name).map_or_else(|not| (not.0, Some(not.1)), |()| (State::On, None));
            let is_off = state == State::Off;
            Feature {
                name: name.to_owned(),
                state,
                why: why.map(str::to_owned),
                asked: is_off && conditions.disables(name),
                cost: is_off.then(|| cost.to_owned()),
            }
        });
        Self {
            features: features.collect(),
            has_own_graph: conditions.graph().is_ok(),
            journals_copies: conditions.verdict("state").is_ok() && !conditions.disables("draft-copy"),
        }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.find(name).is_some_and(|feature| feature.state == State::On)
    }

    pub fn why_off(&self, name: &str) -> Option<&str> {
        self.find(name).filter(|feature| feature.state == State::Off)?.why.as_deref()
    }

    fn find(&self, name: &str) -> Option<&Feature> {
        debug_assert!(feature::table().any(|(known, _)| known == name), "{name} is no feature");
        self.features.iter().find(|feature| feature.name == name)
    }
}

/// A state other than on, and its cause.
struct NotOn(State, &'static str);
type Verdict = Result<(), NotOn>;

fn needs(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(NotOn(State::Off, otherwise)) }
}

fn has_work(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(NotOn(State::Unused, otherwise)) }
}

impl Conditions<'_> {
    fn verdict(&self, name: &str) -> Verdict {
        self.use_for(name)?;
        self.engine()?;
        needs(!self.disables(name), "AMBIENT_DISABLE")?;
        match name {
            _ if OF_ANY_MODEL.contains(&name) => Ok(()),
            "checkpoints" => needs(self.profile.checkpoints > 0, "`checkpoints` is 0"),
            "rooms" => self.verdict("checkpoints"),
            "tokenise" => needs(!self.has_projector, "a projector is loaded"),
            _ if name.starts_with("draft-") => self.of_drafter(name),
            _ => self.graph().and_then(|()| self.of_graph(name)),
        }
    }

    fn disables(&self, name: &str) -> bool {
        let list = self.profile.variable("AMBIENT_DISABLE").unwrap_or_default();
        list.split(|letter: char| letter == ',' || letter.is_whitespace()).any(|word| word == "all" || word == name)
    }

    fn use_for(&self, name: &str) -> Verdict {
        match name {
            _ if OF_ANY_MODEL.contains(&name) => return Ok(()),
            "tokenise" => {
                return has_work(geometry::tokenises_in_parts(self.target), "the tokeniser is of another kind");
            }
            "checkpoints" | "rooms" => {
                return has_work(geometry::is_hybrid(self.target), "the model has no recurrent state");
            }
            _ => has_work(self.target.architecture() == Some("qwen35"), "the model is not a qwen35")?,
        }
        has_work(!name.starts_with("draft-") || !matches!(self.mtp, Mtp::None), "there is no MTP drafter")?;
        match name {
            "draft-head" => has_work(!matches!(self.mtp, Mtp::Inside), "the drafter is inside the model"),
            "draft-vocabulary" => {
                let narrows = (1..=geometry::tokens(self.target) * 3 / 4).contains(&self.profile.draft_vocabulary);
                has_work(narrows, "draft_vocabulary is 0, or most of the vocabulary")
            }
            "draft-copy" => has_work(self.profile.copied_drafts() > 0, "no drafts are to be copied"),
            _ => Ok(()),
        }
    }

    fn engine(&self) -> Verdict {
        needs(self.has_engine, "this server has no engine")?;
        needs(!self.disables("all"), "AMBIENT_DISABLE")
    }

    /// What any context needs to run on the engine's graph.
    fn placement(&self) -> Verdict {
        needs(self.devices != Devices::SeveralCards, "the layers are spread over several devices")?;
        needs(self.devices != Devices::Vulkan, "the engine has kernels for CUDA and the CPU only")?;
        needs(self.devices == Devices::Cpu || self.passed.offloads_caches(), "the caches are kept off the GPU")
    }

    fn graph(&self) -> Verdict {
        self.use_for("state")?;
        self.engine()?;
        let is_whole = self.devices == Devices::Cpu || geometry::is_offloaded(self.target, self.profile.gpu_layers);
        needs(is_whole, "the layers are spread over several devices")?;
        self.placement()
    }

    fn of_graph(&self, name: &str) -> Verdict {
        match name {
            "matvec" | "gemm" => self.products(|_| true),
            "share" | "fuse-norm" | "fuse-swiglu" | "fuse-gate" => {
                self.verdict("gemm").or_else(|_| self.verdict("matvec"))
            }
            "state" => needs(geometry::suits_recurrence(self.target), "it needs heads of 128 and a convolution of 4"),
            "attention" => self.attention(),
            "embedding" => needs(!self.adapts(|name| name == EMBEDDING), "the embedding has an adapter"),
            "sift" => {
                self.verdict("state")?;
                self.verdict("sampling")?;
                needs(geometry::tokens(self.target) <= MOST_SIFTED_TOKENS, "the vocabulary has over 262,144 tokens")
            }
            "bundles" => {
                self.verdict("state")?;
                self.verdict("attention")?;
                needs(!self.passed.unifies_cache(), "the KV cache is unified")?;
                needs(self.has_recent_kernels || self.adapters.is_empty(), "an adapter is loaded")
            }
            "mask" => {
                self.verdict("state")?;
                needs(self.has_flash_attention(), "it needs flash attention")?;
                needs(!self.passed.unifies_cache(), "the KV cache is unified")
            }
            _ => Ok(()),
        }
    }

    /// Whether the engine multiplies by all of the matrices that `is_meant`.
    fn products(&self, is_meant: impl Fn(&str) -> bool) -> Verdict {
        needs(!self.plain_products.include(&is_meant), "a weight is not folded PTQ1_0, PQ2_0 or Q2_0")?;
        needs(geometry::suits_rotation(self.target), "it needs Hadamard blocks of 1024 or 4096")?;
        let is_adapted = self.adapts(|name| geometry::is_product(name) && is_meant(name));
        needs(self.has_recent_kernels || !is_adapted, "a weight has an adapter")
    }

    fn attention(&self) -> Verdict {
        needs(!self.disables("matvec") && !self.disables("fuse-gate"), "AMBIENT_DISABLE")?;
        needs(!self.has_recent_kernels || !self.disables("gemm"), "AMBIENT_DISABLE")?;
        self.products(|name| name.ends_with(".attn_output.weight"))?;
        needs(self.has_flash_attention(), "it needs flash attention")?;
        match (self.profile.cache_type_k.as_str(), self.profile.cache_type_v.as_str()) {
            ("f16", "f16") => Ok(()),
            ("q8_0", "q8_0" | "q4_0") | ("q4_0", "q4_0") => needs(self.has_recent_kernels, "it needs an F16 KV cache"),
            _ => needs(false, "it needs a KV cache of f16, q8_0 or q4_0, or q8_0 keys with q4_0 values"),
        }?;
        needs(!self.scales_rope(), "RoPE is scaled")?;
        needs(geometry::suits_attention(self.target), "it needs heads of 256, and at most 8 to a key head")
    }

    fn of_drafter(&self, name: &str) -> Verdict {
        let Profile { draft_max, batch, ubatch, slots, .. } = *self.profile;
        let ubatch = ubatch.min(batch);
        match (name, self.mtp) {
            // `gpu_layers` does not place a drafter that has a file of its own.
            ("draft-graph", Mtp::Apart(drafter)) => {
                self.placement()?;
                needs(drafter.dimension("nextn_predict_layers") == Some(1), "the drafter has several MTP blocks")
            }
            ("draft-graph", _) => self.graph(),
            ("draft-head", mtp) => {
                self.verdict("draft-graph")?;
                self.verdict("state")?;
                needs(!self.disables("matvec"), "AMBIENT_DISABLE")?;
                self.products(|_| false)?;
                needs(
                    !self.plain_products.include(|name| name == HEAD),
                    "a weight is not folded PTQ1_0, PQ2_0 or Q2_0",
                )?;
                let shape = |header: &Header| header.tensor(HEAD).map(|head| head.shape.clone());
                let is_alike = matches!(mtp, Mtp::Apart(drafter) if shape(drafter) == shape(self.target));
                needs(is_alike && shape(self.target).is_some(), "the two heads differ in shape")
            }
            ("draft-chain", _) => {
                self.verdict("draft-graph")?;
                needs(self.has_flash_attention(), "it needs flash attention")?;
                needs(self.profile.draft_min_probability.unwrap_or(0.0) <= 0.0, "draft_min_probability is above 0")?;
                needs(2 * draft_max < ubatch, "a round's drafts do not fit in a micro-batch")
            }
            ("draft-vocabulary", mtp) => {
                self.verdict("draft-chain")?;
                if matches!(mtp, Mtp::Apart(_)) {
                    return self.verdict("draft-head");
                }
                self.verdict("state")?;
                needs(!self.disables("matvec"), "AMBIENT_DISABLE")?;
                self.products(|name| name == HEAD)
            }
            ("draft-layer", mtp) => {
                self.verdict("draft-graph")?;
                let holder = if let Mtp::Apart(drafter) = mtp { drafter } else { self.target };
                let why = "it needs Q4_0, Q8_0, Q4_K or Q6_K weights, and widths in multiples of 1024";
                needs(geometry::has_dense_mtp_block(holder), why)?;
                let is_adapted =
                    matches!(mtp, Mtp::Inside) && self.adapts(|name| geometry::is_mtp_product(holder, name));
                needs(!is_adapted, "a weight has an adapter")
            }
            ("draft-length", _) => self.verdict("draft-chain"),
            ("draft-copy", _) => {
                self.verdict("draft-chain")?;
                self.verdict("state")?;
                needs(draft_max + 2 < ubatch / slots, "a micro-batch has no room for copied drafts")
            }
            ("draft-fetch", _) => {
                self.verdict("draft-chain")?;
                needs(!self.disables("embedding"), "AMBIENT_DISABLE")
            }
            ("draft-hand-over", _) => {
                self.verdict("draft-fetch")?;
                self.verdict("state")?;
                self.verdict("embedding")?;
                needs(draft_max < NARROW_COLUMNS, "a round has over 15 drafts")
            }
            _ => self.verdict("draft-graph"),
        }
    }

    fn has_flash_attention(&self) -> bool {
        self.profile.flash_attention != "off"
    }

    fn scales_rope(&self) -> bool {
        let factors = ["--rope-scale", "--rope-freq-scale", "--yarn-attn-factor"];
        let mut factors = factors.iter().filter_map(|flag| self.passed.value(flag));
        let kind = self.passed.value("--rope-scaling");
        match kind.as_deref().or(self.target.text("qwen35.rope.scaling.type")) {
            Some("none") => false,
            Some("yarn") => true,
            _ => factors.any(|factor| factor.parse() != Ok(1.0)),
        }
    }

    /// Whether an adapter changes a weight whose name `is_meant`.
    fn adapts(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        let tensors = self.adapters.iter().flat_map(|adapter| &adapter.tensors);
        tensors.filter_map(|tensor| tensor.name.strip_suffix(".lora_a")).any(is_meant)
    }
}
