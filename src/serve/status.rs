//! Which weights are here, and how the live servers are doing.

use super::find::Found;
use super::recent::{self, Recent};
use crate::base::home::Home;
use crate::base::register::Serving;
use crate::model::weights;
use crate::setup::Request;
use crate::setup::features::Report;
use crate::setup::profile::Profile;
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// `/metrics` waits for the batch in hand.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Serialize)]
pub struct WeightFile {
    pub name: String,
    /// `None` if it is not here.
    pub path: Option<PathBuf>,
    /// Whether it had the pinned digest and has not changed since. Files named by path have none.
    pub verified: bool,
}

#[derive(Default, Serialize)]
pub struct Live {
    pub url: String,
    /// `None` for a server that `launch` did not start.
    pub launched: Option<Serving>,
    pub state: State,
    pub model: Option<String>,
    pub counters: Option<Counters>,
    /// Why there are no counters.
    pub problem: Option<String>,
    /// `None` for a server that gives no report.
    pub engine: Option<Report>,
    /// `None` for a server that keeps no records.
    pub recent: Option<Recent>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Serving,
    Loading,
    Stuck,
    #[default]
    Down,
}

/// Since the server started. A ratio is `None` until there is something to divide by.
#[derive(Serialize)]
pub struct Counters {
    pub prompt_tokens_per_second: Option<f64>,
    pub generated_tokens_per_second: Option<f64>,
    /// The share of prompt tokens that came from the cache.
    pub cache_hit_rate: Option<f64>,
    /// The share of drafted tokens that were accepted.
    pub draft_acceptance: Option<f64>,
    pub requests_in_hand: Option<f64>,
    /// Those that are parked count too.
    pub requests_waiting: Option<f64>,
}

pub fn weight_files(home: &Home, profile: &Profile) -> Vec<WeightFile> {
    let pinned = profile.sources().into_iter().map(|source| {
        let path = weights::locate(home, source).ok();
        WeightFile { name: source.name().to_owned(), verified: path.is_some(), path }
    });
    let paths = [&profile.model, &profile.drafter, &profile.mmproj, &profile.lora].into_iter().flatten();
    paths.map(|path| WeightFile::by_path(path)).chain(pinned).collect()
}

/// The files that a launched server has loaded. Its profile tells which of them are pinned.
pub fn loaded_files(home: &Home, serving: &Serving) -> Vec<WeightFile> {
    let profile = serving.profile.as_ref().and_then(|name| Request::new(name).settle().ok());
    let named = profile.map(|profile| weight_files(home, &profile)).unwrap_or_default();
    let describe = |path: &PathBuf| {
        let known = named.iter().find(|file| file.path.as_ref() == Some(path));
        known.cloned().unwrap_or_else(|| WeightFile::by_path(path))
    };
    std::iter::once(&serving.model).chain(&serving.further_files).map(describe).collect()
}

impl WeightFile {
    fn by_path(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { name, path: path.is_file().then(|| path.to_owned()), verified: false }
    }
}

impl Live {
    pub fn ask(Found { client, launched }: Found) -> Self {
        let mut live = Self { url: client.url.clone(), launched, ..Self::default() };
        let is_timeout = |error: &anyhow::Error| error.downcast_ref().is_some_and(reqwest::Error::is_timeout);
        live.state = match client.get("/health", ANSWER_WITHIN) {
            Ok(answer) if answer.status == 200 => State::Serving,
            Ok(answer) if answer.status == 503 => State::Loading,
            Err(error) if is_timeout(&error) => State::Stuck,
            _ => State::Down,
        };
        if live.state != State::Serving {
            return live;
        }
        live.model = client.model().ok().flatten();
        live.recent = client.get(recent::ROUTE, ANSWER_WITHIN).ok().and_then(|answer| Recent::parse(&answer.body));
        if client.is_asleep(ANSWER_WITHIN).unwrap_or(false) {
            live.problem = Some("it is asleep, and asking for them would wake it".to_owned());
            return live;
        }
        match client.get("/metrics", ANSWER_WITHIN) {
            Ok(answer) if answer.status == 200 => live.counters = Some(Counters::parse(&answer.body)),
            Ok(answer) if answer.status == 401 => live.problem = Some("it wants a key; pass --api-key-file".to_owned()),
            Ok(_) => live.problem = Some("it runs without --metrics".to_owned()),
            Err(error) => (live.state, live.problem) = (State::Stuck, Some(format!("{error:#}"))),
        }
        live.engine = (live.state == State::Serving).then(|| client.report(ANSWER_WITHIN).ok()?).flatten();
        live
    }
}

impl Counters {
    fn parse(metrics: &str) -> Self {
        let sample = |name: &str| {
            let mut samples = metrics.lines().filter_map(|line| line.split_once(' '));
            samples.find(|(metric, _)| *metric == name)?.1.trim().parse::<f64>().ok()
        };
        let value = |name: &str| sample(&format!("llamacpp:{name}"));
        let ratio = |part: &str, wholes: &[&str]| {
            let whole: f64 = wholes.iter().map(|name| value(name)).sum::<Option<_>>()?;
            value(part).filter(|_| whole > 0.0).map(|part| part / whole)
        };
        Self {
            prompt_tokens_per_second: ratio("prompt_tokens_total", &["prompt_seconds_total"]),
            generated_tokens_per_second: ratio("tokens_predicted_total", &["tokens_predicted_seconds_total"]),
            cache_hit_rate: ratio("prompt_tokens_cached_total", &["prompt_tokens_total", "prompt_tokens_cached_total"]),
            draft_acceptance: ratio("spec_decode_num_accepted_tokens_total", &["spec_decode_num_draft_tokens_total"]),
            requests_in_hand: value("requests_processing"),
            requests_waiting: value("requests_deferred")
                .map(|it| it + sample("ambient:requests_parked").unwrap_or(0.0)),
        }
    }
}
