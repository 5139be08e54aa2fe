//! The steps in which a model must be run for every kernel shape of a profile to be used.

use crate::setup::profile::Profile;
use std::collections::BTreeSet;

/// Attention and the delta net have other kernels above this many columns.
pub const NARROW: u64 = 32;
/// The mat-vec has a kernel for up to 4, 8 and this many columns, and then one for every eight more.
const TILE: u64 = 16;
/// Attention gives each of its parts a second tile of keys past this many.
const ATTENTION_LOOPS: u64 = 1024;
/// Attention uses its stages again past 3,072 keys, and does nothing new after that.
const DEEPEST: u64 = 3072 + 256;
/// Most of the GEMM's tile for an ordinary turn. A batch this short is split along the width.
const SHORT_BATCH: u64 = 80;
const SHORTEST_CHUNK: u64 = 128;
const LONGEST_CHUNK: u64 = 512;
/// A step that is repeated has its graph reused, as in serving.
const REPEATS: u64 = 3;
const PROMPT: &str = "prompt";

/// The start of our text, as chunks that each begin with an empty context. A chunk's second half is scored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Passage {
    pub chunk: u64,
    pub chunks: u64,
}

/// Each batch is cut into steps of `width` and what is left. One longer than a chunk holds several sequences.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Steps {
    pub batch: u64,
    pub width: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub name: &'static str,
    pub passage: Passage,
    pub steps: Steps,
}

/// How far the shapes of a profile go.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Reach {
    /// Tokens of one sequence.
    pub context: u64,
    /// Tokens of one step.
    pub ubatch: u64,
    pub slots: u64,
}

pub struct Shapes {
    pub short: Passage,
    pub probes: Vec<Probe>,
    pub reach: Reach,
}

impl Reach {
    pub fn of(profile: &Profile) -> Self {
        // No context stands for the model's own.
        let context = Some(profile.context_total() / profile.slots).filter(|&tokens| tokens > 0);
        let context = context.unwrap_or(DEEPEST).min(DEEPEST);
        Self { context, ubatch: profile.ubatch.min(profile.batch).min(context), slots: profile.slots }
    }
}

impl Shapes {
    /// `size` is that of the gate's prompts, and no passage is longer than `limit`.
    pub fn new(wanted: Reach, size: u64, limit: Option<u64>) -> Self {
        let sequences = wanted.slots.min(TILE).min(wanted.ubatch);
        let tokens = (size / 16).clamp(SHORTEST_CHUNK, LONGEST_CHUNK);
        // The second chunk reaches the Chinese.
        let whole = if tokens == LONGEST_CHUNK { 2 * tokens } else { tokens };
        let chunks = sequences.max(whole / tokens);
        let short = Passage { chunk: (whole / chunks).max(SHORTEST_CHUNK), chunks };
        let depth = wanted.context.min(limit.unwrap_or(DEEPEST));
        let long = if depth > ATTENTION_LOOPS { Passage { chunk: depth, chunks: 1 } } else { short };
        let ubatch = wanted.ubatch.min(long.chunk);

        let mut probes = vec![Probe { name: PROMPT, passage: long, steps: Steps::even(ubatch) }];
        // Each kernel runs full and partly filled. The end of a prompt can have any width, whatever is drafted.
        for (name, passage, narrowest, width, rest) in [
            ("decoding", short, 1, 4, 1),
            ("8 columns", short, 5, 8, 5),
            ("16 columns", short, 9, TILE, 13),
            ("24 columns", short, TILE + 1, 24, 21),
            ("32 columns", short, 25, 64, 29),
            ("short batches", short, NARROW + 1, SHORT_BATCH, NARROW + 1),
        ] {
            let steps = Steps::mixed(width.min(ubatch), rest, passage);
            probes.extend((narrowest <= ubatch).then_some(Probe { name, passage, steps }));
        }
        for (name, width, rest) in
            [("long context", NARROW, 1), ("long context, short batches", SHORT_BATCH, NARROW + 1)]
        {
            let steps = Steps::mixed(width.min(ubatch), rest, long);
            probes.extend((long != short && rest <= ubatch).then_some(Probe { name, passage: long, steps }));
        }
        if sequences > 1 {
            let each = TILE / sequences;
            for (name, each) in [("slots", each), ("slots, wide steps", (each + 1).max(4))] {
                let width = sequences * each.min(wanted.ubatch / sequences);
                let steps = Steps { batch: sequences * short.chunk, width };
                probes.push(Probe { name, passage: short, steps });
            }
        }
        Self { short, probes, reach: Reach { context: long.chunk, ubatch, slots: wanted.slots } }
    }

    pub fn passages(&self) -> BTreeSet<Passage> {
        self.probes.iter().map(|probe| probe.passage).collect()
    }
}

impl Passage {
    /// The steps that are quickest, and that a reference is recorded in.
    pub fn wide_steps(self) -> Steps {
        Steps::even(self.chunk.min(LONGEST_CHUNK))
    }

    /// Steps in which a reference rounds otherwise, and that still end in reasonable time.
    pub fn narrow_steps(self) -> Steps {
        Steps::even(if self.chunk > LONGEST_CHUNK { TILE } else { 4 })
    }

    pub fn scored_tokens(self) -> u64 {
        self.chunks * self.chunk / 2
    }
}

impl Steps {
    fn even(width: u64) -> Self {
        Self { batch: width, width }
    }

    fn mixed(width: u64, rest: u64, passage: Passage) -> Self {
        let repeats = REPEATS.min((passage.chunk - rest) / width);
        Self { batch: repeats * width + if rest < width { rest } else { 0 }, width }
    }
}

impl Probe {
    pub fn is_prompt(&self) -> bool {
        self.name == PROMPT
    }

    /// The width of the step that computes this position of this chunk, and its column there.
    pub fn place_of(&self, chunk: u64, position: u64) -> (u64, u64) {
        let sequences = (self.steps.batch / self.passage.chunk).max(1);
        let (batch, each) = (self.steps.batch / sequences, self.steps.width / sequences);
        let (batch_start, column) = (position - position % batch, position % batch % each);
        let taken = each.min((batch_start + batch).min(self.passage.chunk) - (position - column));
        (taken * sequences, chunk % sequences * taken + column)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(width: u64) -> usize {
        [4, 8, TILE, 24, NARROW].iter().filter(|&&columns| width > columns).count()
    }

    /// The position and the step's width of each scored token.
    fn scored(probe: &Probe) -> impl Iterator<Item = (u64, u64)> {
        (probe.passage.chunk / 2..probe.passage.chunk - 1).map(|position| (position, probe.place_of(0, position).0))
    }

    #[test]
    fn the_default_profile_has_every_kernel_scored_full_and_partly_filled() {
        let wanted = Reach::of(&crate::setup::profile::load("default").unwrap());
        let shapes = Shapes::new(wanted, 32_768, None);
        let widths_past = |keys| -> BTreeSet<_> {
            shapes.probes.iter().flat_map(scored).filter(|it| it.0 >= keys).map(|it| it.1).collect()
        };
        assert!(widths_past(0).is_superset(&[1, 4, 5, 8, 13, 16, 21, 24, 29, 33, 64, 80, 512].into()));
        assert!(widths_past(3072).is_superset(&[1, 32, 33, 80].into()));
        assert_eq!(shapes.reach, wanted);
    }

    #[test]
    fn any_profile_has_all_its_kernels_scored_and_no_wider_step() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (context, slots) = (random.u64(2048..=DEEPEST), random.u64(1..20));
            let ubatch = random.u64(1..=[20, 100, 2048][seed as usize % 3]);
            let wanted = Reach { context, ubatch, slots };
            let shapes = Shapes::new(wanted, random.u64(1024..=32_768), None);
            assert_eq!(shapes.reach, wanted, "seed {seed}");

            let steps: Vec<_> = shapes.probes.iter().flat_map(scored).collect();
            let kernels: BTreeSet<_> = steps.iter().map(|&(_, width)| kernel(width)).collect();
            assert_eq!(kernels, (0..=kernel(ubatch)).collect(), "seed {seed}");
            assert!(steps.iter().all(|&(_, width)| (1..=ubatch).contains(&width)), "seed {seed}");
            assert!(steps.iter().any(|&(position, width)| position + 2 == context && width <= NARROW), "seed {seed}");
            let together = |it: &Probe| it.steps.batch > it.passage.chunk;
            assert_eq!(shapes.probes.iter().any(together), slots.min(ubatch) > 1, "seed {seed}");
            // llama-perplexity aborts on any other batch.
            let is_taken = |it: &Probe| !together(it) || it.steps.batch.is_multiple_of(it.passage.chunk);
            assert!(shapes.probes.iter().all(is_taken), "seed {seed}");
        }
    }

    #[test]
    fn a_limit_cuts_the_reach() {
        let reach = |limit| Shapes::new(Reach { context: DEEPEST, ubatch: 512, slots: 1 }, limit, Some(limit)).reach;
        assert_eq!([1024, 2048].map(reach).map(|it| (it.context, it.ubatch)), [(128, 128), (2048, 512)]);
    }
}
