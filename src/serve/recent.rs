//! What a server's last requests took, and why the slowest were slow.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const ROUTE: &str = "/ambient/requests";
const FORMAT: u32 = 1;
const SLOWEST: usize = 5;

/// The part of the engine's record that `status` uses. docs/monitoring.md has the whole.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Record {
    pub id: String,
    /// Seconds since 1970.
    pub at: f64,
    pub route: String,
    pub outcome: String,
    pub total_ms: f64,
    pub first_token_ms: Option<f64>,
    prepare_ms: f64,
    wait_ms: f64,
    restore_ms: f64,
    prompt_ms: f64,
    parked_ms: f64,
    no_room_to_park: bool,
    cache_n: u64,
    prompt_n: u64,
    shared_n: u64,
    cache_miss: String,
    predicted_n: u64,
}

#[derive(Serialize)]
pub struct Recent {
    pub count: usize,
    pub outcomes: BTreeMap<String, usize>,
    /// These leave out requests that were turned away, and are `None` without any other.
    pub wait_ms: Option<Percentiles>,
    pub first_token_ms: Option<Percentiles>,
    pub total_ms: Option<Percentiles>,
    /// Those whose clients went longest without a token. A reply that is merely long is not slow.
    pub slowest: Vec<Slow>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Serialize)]
pub struct Slow {
    #[serde(flatten)]
    pub record: Record,
    pub cause: String,
}

impl Recent {
    /// `None` for anything but the engine's list.
    pub fn parse(body: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct List {
            format: u32,
            requests: Vec<Record>,
        }
        serde_json::from_str::<List>(body).ok().filter(|list| list.format == FORMAT).map(|it| Self::of(&it.requests))
    }

    fn of(records: &[Record]) -> Self {
        let mut outcomes = BTreeMap::new();
        for record in records {
            *outcomes.entry(record.outcome.clone()).or_default() += 1;
        }
        let mut served: Vec<_> = records.iter().filter(|it| !matches!(&*it.outcome, "refused" | "busy")).collect();
        served.sort_by(|one, other| other.silence_ms().total_cmp(&one.silence_ms()));
        let explain = |&record: &&Record| Slow { record: record.clone(), cause: record.cause(records) };
        Self {
            count: records.len(),
            outcomes,
            wait_ms: Percentiles::of(served.iter().map(|it| it.wait_ms)),
            first_token_ms: Percentiles::of(served.iter().filter_map(|it| it.first_token_ms)),
            total_ms: Percentiles::of(served.iter().map(|it| it.total_ms)),
            slowest: served.iter().take(SLOWEST).map(explain).collect(),
        }
    }
}

impl Percentiles {
    /// By nearest rank, so each is a time that some request took.
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = values.collect();
        sorted.sort_by(f64::total_cmp);
        let max = *sorted.last()?;
        let at = |percent: usize| sorted[(percent * sorted.len()).div_ceil(100) - 1];
        Some(Self { p50: at(50), p95: at(95), p99: at(99), max })
    }
}

impl Record {
    /// Until the first token, or the end of a request that had none.
    pub fn silence_ms(&self) -> f64 {
        self.first_token_ms.unwrap_or(self.total_ms)
    }

    /// Names the longest part of that time.
    fn cause(&self, all: &[Self]) -> String {
        let longest = self.prepare_ms.max(self.wait_ms).max(self.restore_ms).max(self.prompt_ms);
        let time = duration(longest);
        if longest == self.wait_ms {
            let behind =
                |it: &Self| format!(" behind {} ({} tokens read, {} written)", it.id, it.prompt_n, it.predicted_n);
            let why = if self.no_room_to_park { ", which had no memory to be parked in" } else { "" };
            format!("waited {time}{}{why}", self.holder(all).map(behind).unwrap_or_default())
        } else if longest == self.prompt_ms {
            let parked = (self.parked_ms > 0.0).then(|| format!(" (parked for {} in all)", duration(self.parked_ms)));
            format!("read {} tokens in {time}{}{}", self.prompt_n, self.miss(), parked.unwrap_or_default())
        } else if longest == self.restore_ms {
            format!("took {time} to make room and load {} cached tokens", self.cache_n)
        } else {
            format!("took {time} to be parsed, tokenised and given its grammar")
        }
    }

    fn miss(&self) -> String {
        match &*self.cache_miss {
            "continued" => format!(", which follow {} cached ones", self.cache_n),
            "unseen" => ": no cached prompt starts like it".to_owned(),
            "changed" => format!(": it differs from the nearest cached prompt after token {}", self.shared_n),
            "no_checkpoint" => format!(": {} were known, but had a checkpoint only at {}", self.shared_n, self.cache_n),
            "disabled" => ": it set cache_prompt to false".to_owned(),
            _ => String::new(),
        }
    }

    /// The request that had a slot for the longest part of this one's wait.
    fn holder<'a>(&self, all: &'a [Self]) -> Option<&'a Self> {
        let after = |it: &Self, ms: f64| 1000.0 * (it.at - self.at) + ms;
        let (queued, seated) = (self.prepare_ms, self.prepare_ms + self.wait_ms);
        let overlap =
            |it: &Self| after(it, it.total_ms).min(seated) - after(it, it.prepare_ms + it.wait_ms).max(queued);
        // The times of arrival are rounded to milliseconds.
        all.iter().filter(|it| overlap(it) > 1.0).max_by(|one, other| overlap(one).total_cmp(&overlap(other)))
    }
}

pub fn duration(ms: f64) -> String {
    match ms {
        ..9.95 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        _ => format!("{:.2} s", ms / 1000.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_least_value_that_covers_its_share() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let values: Vec<_> = (0..random.usize(1..300)).map(|_| random.f64()).collect();
            let found = Percentiles::of(values.iter().copied()).unwrap();
            for (percent, bound) in [(50, found.p50), (95, found.p95), (99, found.p99), (100, found.max)] {
                let covered = values.iter().filter(|&&value| value <= bound).count();
                assert!((100 * (covered - 1) + 1..=100 * covered).contains(&(percent * values.len())), "seed {seed}");
            }
        }
        assert!(Percentiles::of(std::iter::empty()).is_none());
    }

    #[test]
    fn a_wait_is_laid_to_the_request_that_held_the_slot_and_not_to_one_that_waited_too() {
        let record = |id: &str, at: f64, wait_ms: f64, total_ms: f64| Record {
            id: id.to_owned(),
            at,
            wait_ms,
            prompt_ms: 20.0,
            first_token_ms: Some(wait_ms + 20.0),
            total_ms,
            ..Record::default()
        };
        let refused = Record { outcome: "refused".to_owned(), total_ms: 9000.0, ..Record::default() };
        let (long, second) = (record("long", 100.0, 0.0, 7000.0), record("second", 100.5, 6500.0, 6530.0));
        let recent = Recent::of(&[refused, long, second, record("turn", 101.0, 6030.0, 6060.0)]);
        let ids: Vec<_> = recent.slowest.iter().map(|slow| &*slow.record.id).collect();
        assert_eq!(ids, ["second", "turn", "long"]);
        assert!(recent.slowest[1].cause.starts_with("waited 6.03 s behind long "), "{}", recent.slowest[1].cause);
        assert_eq!((recent.count, recent.total_ms.unwrap().max), (4, 7000.0));
    }
}
