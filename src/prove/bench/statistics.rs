//! Medians and spread, and rates over several replies.

use crate::prove::report::{ABSENT, Bar, figure, percent};
use crate::prove::workload::Reply;
use serde::Serialize;

/// Differences below this share are noise, however steady the runs.
pub const NOISE: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub p95: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
        sorted.sort_by(f64::total_cmp);
        let (count, min, max) = (sorted.len(), *sorted.first()?, *sorted.last()?);
        let median = sorted[(count - 1) / 2].midpoint(sorted[count / 2]);
        Some(Self { min, median, p95: sorted[(count * 95).div_ceil(100) - 1], max })
    }

    /// Whether these times are shorter beyond the noise: every run is, and the median by a margin.
    pub fn beats(&self, other: &Self) -> bool {
        self.max < other.min && self.median < other.median * (1.0 - NOISE)
    }

    /// The median, and half the range as a share of it.
    pub fn cell(spread: Option<Self>) -> String {
        let show = |it: Self| format!("{} ±{:.0}%", figure(it.median), 50.0 * (it.max - it.min) / it.median);
        spread.filter(|it| it.median > 0.0).map_or(ABSENT.to_owned(), show)
    }

    pub fn bar(&self, group: impl ToString, series: impl ToString) -> Bar {
        Bar { range: Some((self.min, self.max)), ..Bar::new(group, series, self.median) }
    }
}

/// Decoding after each reply's first token, which belongs to the prompt.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Decoding {
    pub tokens_per_second: f64,
    /// A round is one pass of the model, with its drafting. Only llama-server tells.
    pub round_ms: Option<f64>,
    /// The share of drafted tokens that were accepted.
    pub acceptance: Option<f64>,
}

impl Decoding {
    /// The rate, the round and the share accepted.
    pub fn cells(it: Option<Self>) -> [String; 3] {
        let (rate, round) = (it.map(|it| it.tokens_per_second), it.and_then(|it| it.round_ms));
        [figure(rate), figure(round), percent(it.and_then(|it| it.acceptance))]
    }

    pub fn of<'a>(replies: impl IntoIterator<Item = &'a Reply>) -> Option<Self> {
        let (mut tokens, mut milliseconds, mut drafted, mut accepted, mut has_timings) = (0.0, 0.0, 0.0, 0.0, true);
        for reply in replies {
            let timing = |name: &str| reply.timings[name].as_f64();
            let by_our_clock = || Some((reply.completion_tokens? as f64, reply.total_ms - reply.first_token_ms?));
            let Some((count, spent)) = timing("predicted_n").zip(timing("predicted_ms")).or_else(by_our_clock) else {
                continue;
            };
            tokens += (count - 1.0).max(0.0);
            milliseconds += spent;
            drafted += timing("draft_n").unwrap_or(0.0);
            accepted += timing("draft_n_accepted").unwrap_or(0.0);
            has_timings &= reply.timings.is_object();
        }
        (tokens > 0.0 && milliseconds > 0.0).then(|| Self {
            tokens_per_second: 1000.0 * tokens / milliseconds,
            round_ms: (has_timings && tokens > accepted).then(|| milliseconds / (tokens - accepted)),
            acceptance: (drafted > 0.0).then(|| accepted / drafted),
        })
    }
}

/// Prompt tokens a second, for a prompt that was not cached.
pub fn prefill_rate(reply: &Reply) -> Option<f64> {
    let tokens = reply.processed_tokens().or(reply.prompt_tokens)? as f64;
    Some(1000.0 * tokens / reply.timings["prompt_ms"].as_f64().or(reply.first_token_ms)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn percentiles_split_any_sample_where_they_should() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let values: Vec<_> = (0..random.usize(1..70)).map(|_| random.f64()).collect();
            let spread = Spread::of(values.iter().copied().chain([f64::NAN])).unwrap();
            let count = |is_in: &dyn Fn(f64) -> bool| values.iter().filter(|&&value| is_in(value)).count();
            assert_eq!(count(&|value| value < spread.median), count(&|value| value > spread.median));
            assert_eq!(count(&|value| value > spread.p95), values.len() / 20);
            assert_eq!(count(&|value| (spread.min..=spread.max).contains(&value)), values.len());
        }
        assert_eq!(Spread::of([]), None);
    }

    #[test]
    fn a_gain_counts_only_beyond_the_noise() {
        let beats = |ours: [f64; 3], theirs: [f64; 3]| Spread::of(ours).unwrap().beats(&Spread::of(theirs).unwrap());
        assert!(beats([5200.0, 5227.0, 5300.0], [5500.0, 5562.0, 5600.0]));
        assert!(!beats([4000.0, 5227.0, 6500.0], [3700.0, 5562.0, 7400.0]));
        assert!(!beats([5500.0; 3], [5562.0; 3]));
    }

    #[test]
    fn a_round_yields_one_token_and_its_accepted_drafts() {
        let timings = json!({"predicted_n": 26, "predicted_ms": 100, "draft_n": 30, "draft_n_accepted": 15});
        let drafting = Decoding::of([&Reply { timings, ..Reply::default() }]).unwrap();
        assert_eq!(
            (drafting.tokens_per_second, drafting.round_ms, drafting.acceptance),
            (250.0, Some(10.0), Some(0.5))
        );

        let foreign =
            Reply { completion_tokens: Some(11), first_token_ms: Some(40.0), total_ms: 140.0, ..Reply::default() };
        let foreign = Decoding::of([&foreign]).unwrap();
        assert_eq!((foreign.tokens_per_second, foreign.round_ms, foreign.acceptance), (100.0, None, None));
    }
}
