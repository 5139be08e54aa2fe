//! Figures for the divergences of a run's tokens: their mean, and that of the part where they are worst.

use super::shapes::Probe;
use std::collections::BTreeMap;
use std::fmt;

/// A part with fewer tokens counts as this many.
const PART_TOKENS: u64 = 32;
/// What one token can add to a part, in nats. A sound model has the odd token that rounding alone tips over.
const MOST_OF_ONE_TOKEN: f64 = 0.5;
/// On an H100, the shapes of a sound build are within 1.3 times of each other.
const TIMES_OTHER_SHAPES: f64 = 10.0;
/// A build that runs the reference's own code in the other shapes may not diverge there at all.
const NEGLIGIBLE: f64 = 0.0003;
/// The GEMM's tile, after which its columns repeat.
const COLUMNS: u64 = 64;

/// Kullback-Leibler divergences, in nats a token.
#[derive(Clone, Copy, Debug)]
pub struct Divergence {
    /// NaN if any token's is.
    pub mean: f64,
    pub worst: f64,
    pub worst_part: Part,
    /// The worst part's, if each part is spared its worst token.
    pub worst_but_one: f64,
}

/// Tokens that a fault in a kernel may touch while it spares the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Stretch { chunk: u64, start: u64 },
    Width(u64),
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
        let mean_less = |part: &[f64], spared: f64| {
            (part.iter().sum::<f64>() - spared) / part.len().max(PART_TOKENS as usize) as f64
        };
        let means = parts.iter().map(|(&name, part)| (name, mean_less(part, 0.0)));
        let (worst_part, worst) = means.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((Part::Column(0), 0.0));
        let spared = parts.values().map(|part| mean_less(part, part.iter().copied().fold(0.0, f64::max)));
        let (mean, worst_but_one) = (tokens.iter().sum::<f64>() / tokens.len() as f64, spared.fold(0.0, f64::max));
        Self { mean, worst, worst_part, worst_but_one }
    }

    /// Whether this is far above `usual`, the worst part of the same build in other shapes. They all round alike, so
    /// that is a fault even where it is within the limits.
    pub fn stands_out_from(&self, usual: f64) -> bool {
        self.worst_but_one > (TIMES_OTHER_SHAPES * usual).max(NEGLIGIBLE)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stretch { start, .. } => write!(f, "at tokens {} to {}", start + 1, start + PART_TOKENS),
            Self::Width(width) => write!(f, "in steps of {width}"),
            Self::Column(column) => write!(f, "in column {}", column + 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::numbers::DIVERGENCE;
    use crate::gate::shapes::{Passage, Steps};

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
        let usual = with_fault(0.0, |_| false).worst;
        let small = with_fault(0.015, |position| position >= 3072);
        assert!(small.worst < DIVERGENCE && small.stands_out_from(usual));
        assert!(!with_fault(0.005, |_| true).stands_out_from(usual));
        assert!(!with_fault(3.0, |position| position == 2000).stands_out_from(usual));
    }

    #[test]
    fn one_odd_token_is_borne_but_not_two_together_nor_one_that_is_no_number() {
        assert!(with_fault(3.0, |position| position == 2000).worst < DIVERGENCE);
        assert!(with_fault(3.0, |position| position / 2 == 1000).worst > DIVERGENCE);
        assert!(with_fault(f64::NAN, |position| position == 2000).mean.is_nan());
    }
}
