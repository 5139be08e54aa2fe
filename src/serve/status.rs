//! The active build, the weights, and how the live servers are doing.

use super::client::{Client, local_url};
use super::running::Running;
use crate::base::home::Home;
use crate::build::store::{Active, Store};
use crate::model::weights;
use crate::setup::features::Report;
use crate::setup::profile::Profile;
use anyhow::Result;
use serde::Serialize;
use std::path::PathBuf;
use std::time::Duration;

/// `/metrics` waits for the batch in hand.
const ASLEEP: &str = "it is asleep, and asking for them would wake it";
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct Status {
    pub active: Option<Active>,
    pub weights: Vec<WeightFile>,
    pub servers: Vec<Live>,
}

#[derive(Serialize)]
pub struct WeightFile {
    pub name: String,
    /// `None` if it is not here.
    pub path: Option<PathBuf>,
    /// Whether it had the pinned digest and has not changed since. Files named by path have none.
    pub verified: bool,
}

#[derive(Serialize)]
pub struct Live {
    pub url: String,
    /// `None` for a server that `launch` did not start.
    pub launched: Option<Running>,
    pub state: State,
    pub model: Option<String>,
    pub counters: Option<Counters>,
    /// Why there are no counters.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Serving,
    Loading,
    Stuck,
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
    pub requests_waiting: Option<f64>,
}

/// A [`Status`], with what each server's engine says of itself.
#[derive(Serialize)]
pub struct Survey {
    pub active: Option<Active>,
    pub weights: Vec<WeightFile>,
    pub servers: Vec<Surveyed>,
}

#[derive(Serialize)]
pub struct Surveyed {
    #[serde(flatten)]
    pub live: Live,
    /// `None` for a server that gives no report.
    pub engine: Option<Report>,
}

impl Status {
    /// Asks `url`; without one, the servers that `launch` has running, or else the profile's address.
    pub fn gather(home: &Home, profile: &Profile, url: Option<&str>) -> Result<Self> {
        let Survey { active, weights, servers } = Survey::gather(home, profile, url)?;
        Ok(Self { active, weights, servers: servers.into_iter().map(|server| server.live).collect() })
    }
}

impl Survey {
    pub fn gather(home: &Home, profile: &Profile, url: Option<&str>) -> Result<Self> {
        let launched = Running::list(home)?;
        let urls = match url {
            Some(url) => vec![url.to_owned()],
            None if launched.is_empty() => vec![local_url(&profile.host, profile.port)],
            None => launched.iter().map(|running| running.url.clone()).collect(),
        };
        let ask = |url: String| {
            let launched = launched.iter().find(|running| running.url == url).cloned();
            let noted = launched.as_ref().and_then(|running| running.api_key_file.clone());
            let api_key_file = profile.api_key_file.clone().or(noted.filter(|path| path.is_file()));
            let key = Profile { api_key_file, ..profile.clone() }.api_keys()?.into_iter().next();
            let client = Client::new(&url, key)?;
            let live = Live::ask(&client, launched);
            let is_awake = live.state == State::Serving && live.problem.as_deref() != Some(ASLEEP);
            let engine = if is_awake { client.report(ANSWER_WITHIN).unwrap_or(None) } else { None };
            Ok(Surveyed { live, engine })
        };
        let servers = urls.into_iter().map(ask).collect::<Result<_>>()?;
        Ok(Self { active: Store::new(home).active()?, weights: weight_files(home, profile), servers })
    }
}

fn weight_files(home: &Home, profile: &Profile) -> Vec<WeightFile> {
    let pinned = profile.sources().into_iter().map(|source| {
        let path = weights::locate(home, source).ok();
        WeightFile { name: source.name().to_owned(), verified: path.is_some(), path }
    });
    let by_path =
        [&profile.model, &profile.drafter, &profile.mmproj, &profile.lora].into_iter().flatten().map(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            WeightFile { name, path: path.is_file().then(|| path.clone()), verified: false }
        });
    by_path.chain(pinned).collect()
}

impl Live {
    fn ask(client: &Client, launched: Option<Running>) -> Self {
        let url = client.url.clone();
        let mut live = Self { url, launched, state: State::Down, model: None, counters: None, problem: None };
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
        let models = client.get("/v1/models", ANSWER_WITHIN).and_then(|answer| answer.json()).unwrap_or_default();
        live.model = models["data"][0]["id"].as_str().map(str::to_owned);
        if client.is_asleep(ANSWER_WITHIN).unwrap_or(false) {
            live.problem = Some(ASLEEP.to_owned());
            return live;
        }
        match client.get("/metrics", ANSWER_WITHIN) {
            Ok(answer) if answer.status == 200 => live.counters = Some(Counters::parse(&answer.body)),
            Ok(answer) if answer.status == 401 => live.problem = Some("it wants a key; pass --api-key-file".to_owned()),
            Ok(_) => live.problem = Some("it runs without --metrics".to_owned()),
            Err(error) => (live.state, live.problem) = (State::Stuck, Some(format!("{error:#}"))),
        }
        live
    }
}

impl Counters {
    fn parse(metrics: &str) -> Self {
        let value = |name: &str| {
            let mut samples = metrics.lines().filter_map(|line| line.strip_prefix("llamacpp:")?.split_once(' '));
            samples.find(|(metric, _)| *metric == name)?.1.trim().parse::<f64>().ok()
        };
        let ratio = |part: Option<f64>, whole: Option<f64>| Some(part? / whole.filter(|&whole| whole > 0.0)?);
        let (read, cached) = (value("prompt_tokens_total"), value("prompt_tokens_cached_total"));
        Self {
            prompt_tokens_per_second: ratio(read, value("prompt_seconds_total")),
            generated_tokens_per_second: ratio(
                value("tokens_predicted_total"),
                value("tokens_predicted_seconds_total"),
            ),
            cache_hit_rate: ratio(cached, read.zip(cached).map(|(read, cached)| read + cached)),
            draft_acceptance: ratio(
                value("spec_decode_num_accepted_tokens_total"),
                value("spec_decode_num_draft_tokens_total"),
            ),
            requests_in_hand: value("requests_processing"),
            requests_waiting: value("requests_deferred"),
        }
    }
}
