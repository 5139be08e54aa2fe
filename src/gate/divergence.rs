//! Two figures for the divergences of a run's tokens: their mean, and that of the part where they are worst.

use super::shapes::Probe;
use std::collections::BTreeMap;
use std::fmt;

/// A part with fewer tokens counts as this many.
const PART_TOKENS: u64 = 32;
/// What one token can add to a part, in nats. A sound model has the odd token that rounding alone tips over.
const MOST_OF_ONE_TOKEN: f64 = 0.5;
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
        let mut parts = BTreeMap::<Part, (f64, u64)>::new();
        for ((chunk, position), token) in places.zip(tokens) {
            let (width, column) = probe.place_of(chunk, position);
            let start = position - position % PART_TOKENS;
            for part in [Part::Stretch { chunk, start }, Part::Width(width), Part::Column(column % COLUMNS)] {
                let (sum, count) = parts.entry(part).or_default();
                (*sum, *count) = (*sum + token.min(MOST_OF_ONE_TOKEN), *count + 1);
            }
        }
        let means = parts.into_iter().map(|(part, (sum, count))| (part, sum / count.max(PART_TOKENS) as f64));
        let (worst_part, worst) = means.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((Part::Column(0), 0.0));
        Self { mean: tokens.iter().sum::<f64>() / tokens.len() as f64, worst, worst_part }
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
    fn one_odd_token_is_borne_but_not_two_together_nor_one_that_is_no_number() {
        assert!(with_fault(3.0, |position| position == 2000).worst < DIVERGENCE);
        assert!(with_fault(3.0, |position| position / 2 == 1000).worst > DIVERGENCE);
        assert!(with_fault(f64::NAN, |position| position == 2000).mean.is_nan());
    }
}
