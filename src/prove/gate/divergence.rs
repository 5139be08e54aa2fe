//! Figures for the divergences of a run's tokens: their mean, and that of the part where they are worst.
//!
//! On the real weights, rounding alone moves the odd token a thousand times as far as the others. A fault moves many, or
//! all those of one shape. So each figure leaves out the few worst tokens.

use super::shapes::Probe;
use std::collections::BTreeMap;

/// A part with fewer tokens counts as this many.
const PART_TOKENS: u64 = 32;
/// A figure leaves out this many tokens and one more in so many, but no more than a quarter of its tokens.
const TAIL: (usize, usize) = (3, 200);
/// In nats. Two correct runs have been seen to differ by 2.9 on one token, and the mean forgives none beyond this.
const FURTHEST_ROUNDING: f64 = 4.0;
/// What one token can add to a part, in nats.
const MOST_OF_ONE_TOKEN: f64 = 0.5;
/// How many times the closest shape's mean and worst part another's may be. On an H100, a sound build's are within 1.3.
const TIMES_CLOSEST_SHAPE: [f64; 2] = [4.0, 10.0];
/// A build that runs the reference's own code in the closest shape may not diverge there at all.
const NEGLIGIBLE: [f64; 2] = [0.002, 0.0003];
/// A model that amplifies rounding may diverge this many times as far as the reference does from itself.
pub const TIMES_OWN_NOISE: f64 = 3.0;
/// The GEMM's tile, after which its columns repeat.
const COLUMNS: u64 = 64;

/// Kullback-Leibler divergences, in nats a token.
#[derive(Clone, Copy, Debug)]
pub struct Divergence {
    /// NaN if any token's is.
    pub mean: f64,
    pub worst: f64,
    pub worst_part: Part,
}

/// Tokens that a fault in a kernel may touch while it spares the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Part {
    #[display("at tokens {} to {}", start + 1, start + PART_TOKENS)]
    Stretch { chunk: u64, start: u64 },
    #[display("in steps of {_0}")]
    Width(u64),
    #[display("in column {}", _0 + 1)]
    Column(u64),
}

impl Divergence {
    /// `tokens` are the divergences of the passage's scored tokens, in order.
    pub fn of(tokens: &[f64], probe: &Probe) -> Self {
        let (first, end) = (probe.passage.chunk / 2, probe.passage.chunk - 1);
        let places = (0..probe.passage.chunks).flat_map(|chunk| (first..end).map(move |position| (chunk, position)));
        let mut parts = BTreeMap::<Part, Vec<f64>>::new();
        for ((chunk, position), token) in places.zip(tokens) {
            let (width, column) = probe.place_of(chunk, position);
            let start = position - position % PART_TOKENS;
            for part in [Part::Stretch { chunk, start }, Part::Width(width), Part::Column(column % COLUMNS)] {
                parts.entry(part).or_default().push(token.min(MOST_OF_ONE_TOKEN));
            }
        }
        let mean_of = |part: &Vec<f64>| sum_without_tail(part) / part.len().max(PART_TOKENS as usize) as f64;
        let means = parts.iter().map(|(&name, part)| (name, mean_of(part)));
        let (worst_part, worst) = means.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((Part::Column(0), 0.0));
        Self { mean: sum_without_tail(tokens) / tokens.len() as f64, worst, worst_part }
    }

    /// Whether a figure is far above that of the build's `closest` shape, and above what the reference's own `noise`
    /// explains. All shapes round alike, so that is a fault even where it is within the limits.
    pub fn stands_out_from(&self, closest: &Self, noise: Option<Self>) -> bool {
        let figures = |it: &Self| [it.mean, it.worst];
        let (own, closest, noise) = (figures(self), figures(closest), noise.as_ref().map_or([0.0; 2], figures));
        let limit = |at: usize| (TIMES_CLOSEST_SHAPE[at] * closest[at]).max(TIMES_OWN_NOISE * noise[at]);
        (0..2).any(|at| own[at] > limit(at).max(NEGLIGIBLE[at]))
    }
}

/// NaN if any token is.
fn sum_without_tail(tokens: &[f64]) -> f64 {
    let (mut rounded, beyond): (Vec<f64>, Vec<f64>) = tokens.iter().partition(|&&token| token <= FURTHEST_ROUNDING);
    rounded.sort_by(f64::total_cmp);
    let tail = (TAIL.0 + tokens.len() / TAIL.1).min(tokens.len().div_ceil(4));
    // A lone token has no others to stand apart from.
    let tail = if tokens.len() > 1 { tail } else { 0 };
    rounded[..rounded.len().saturating_sub(tail)].iter().chain(&beyond).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prove::gate::numbers::DIVERGENCE;
    use crate::prove::gate::shapes::{Passage, Reach, Shapes, Steps};

    fn with_fault(size: f64, touches: impl Fn(u64) -> bool) -> Divergence {
        let (passage, steps) = (Passage { chunk: 3328, chunks: 1 }, Steps { batch: 49, width: 16 });
        let tokens: Vec<_> = (1664..3327).map(|position| if touches(position) { size } else { 0.001 }).collect();
        Divergence::of(&tokens, &Probe { name: "", passage, steps })
    }

    #[test]
    fn a_fault_that_the_mean_hides_shows_in_its_part() {
        let deep = with_fault(0.05, |position| position >= 3072);
        assert!(matches!(deep.worst_part, Part::Stretch { start: 3072.., .. }));
        let column = with_fault(0.05, |position| position % 49 % 16 == 15);
        let single = with_fault(0.05, |position| position % 49 == 48);
        assert_eq!((column.worst_part, single.worst_part), (Part::Column(15), Part::Width(1)));
        assert!([deep, column, single].iter().all(|it| it.mean < DIVERGENCE / 2.0 && it.worst > 2.0 * DIVERGENCE));
    }

    #[test]
    fn a_small_fault_stands_out_from_the_other_shapes_but_one_odd_token_does_not() {
        let usual = with_fault(0.0, |_| false);
        let small = with_fault(0.015, |position| position >= 3072);
        assert!(small.worst < DIVERGENCE && small.stands_out_from(&usual, None));
        assert!(!with_fault(0.003, |_| true).stands_out_from(&usual, None));
        let even = with_fault(0.005, |_| true);
        assert!(even.stands_out_from(&usual, None) && !even.stands_out_from(&usual, Some(with_fault(0.002, |_| true))));
        assert!(!with_fault(3.0, |position| position == 2000).stands_out_from(&usual, None));
    }

    #[test]
    fn three_tipped_tokens_are_borne_but_not_five_together_nor_garbage_nor_one_that_is_no_number() {
        let usual = with_fault(0.0, |_| false);
        let tipped = with_fault(2.9, |position| [2000, 2001, 2013].contains(&position));
        assert!(tipped.mean < 0.001 && !tipped.stands_out_from(&usual, None));
        assert!(with_fault(0.4, |position| (2000..2005).contains(&position)).worst > DIVERGENCE);
        assert!(with_fault(15.0, |position| position % 512 == 0).mean > DIVERGENCE);
        assert!(with_fault(f64::NAN, |position| position == 2000).mean.is_nan());
    }

    /// As published for two correct runs: a median of 0.00009, a 99th percentile of 0.002, and single tokens up to 2.9.
    fn real_divergence(random: &mut fastrand::Rng) -> f64 {
        let rarity = random.f64();
        let token =
            if rarity > 0.01 { 0.00009 * (0.5 / rarity).powf(0.79) } else { 0.002 * (0.01 / rarity).powf(1.47) };
        token.min(2.9)
    }

    /// Whether the default profile's shapes all pass, with `fault` added in the last column of steps of 16.
    fn passes(seed: u64, fault: f64) -> bool {
        let shapes = Shapes::new(Reach::of(&crate::setup::profile::load("default").unwrap()), 32_768, None);
        let mut random = fastrand::Rng::with_seed(seed);
        let measure = |probe: &Probe| {
            let Passage { chunk, chunks } = probe.passage;
            let places =
                (0..chunks).flat_map(|number| (chunk / 2..chunk - 1).map(move |at| probe.place_of(number, at)));
            let token = |place| real_divergence(&mut random) + if place == (16, 15) { fault } else { 0.0 };
            Divergence::of(&places.map(token).collect::<Vec<_>>(), probe)
        };
        let found: Vec<_> = shapes.probes.iter().map(measure).collect();
        let closest = found.iter().min_by(|a, b| a.mean.total_cmp(&b.mean)).unwrap();
        found.iter().all(|it| it.mean.max(it.worst) <= DIVERGENCE && !it.stands_out_from(closest, None))
    }

    #[test]
    fn a_correct_build_passes_with_the_published_tail_and_a_small_fault_under_that_tail_does_not() {
        assert_eq!((0..100).filter(|&seed| !passes(seed, 0.0)).count(), 0);
        assert_eq!((0..20).filter(|&seed| passes(seed, 0.05)).count(), 0);
    }
}
