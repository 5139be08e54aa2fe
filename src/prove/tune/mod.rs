//! Finding this card's best settings, one key at a time.

mod axis;
mod document;
mod prose;

use super::bench::pace::{Pace, Pacer};
use super::bench::{Contender, Identity, Spread};
use crate::base::files;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::serve::private::Prepared;
use crate::setup::Request;
use crate::setup::plan::empirical::MIB;
use crate::setup::profile::{Layer, built_in};
use anyhow::{Context, Result, ensure};
use axis::Axis;
use prose::Prose;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// The local profile that gets the winner
    #[arg(long, default_value = "tuned", value_parser = parse_name)]
    name: String,
    /// Try these values of a profile key, or of cache_type, in place of the usual sweeps; may be repeated
    #[arg(long, value_name = "KEY=A,B")]
    sweep: Vec<Axis>,
    /// Timed runs of each setting
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

fn parse_name(name: &str) -> Result<String> {
    let is_word =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|it| it.is_alphanumeric() || "-_".contains(it));
    ensure!(is_word, "use only letters, digits, - and _");
    ensure!(built_in(name).is_none(), "a built-in profile has that name");
    Ok(name.to_owned())
}

#[derive(Serialize)]
pub struct Tuning {
    #[serde(flatten)]
    pub identity: Identity,
    pub size: u64,
    /// The profile as it was, then each change to the best so far.
    pub trials: Vec<Trial>,
    /// The keys that changed.
    pub winner: BTreeMap<String, String>,
    pub profile: String,
    pub path: PathBuf,
}

#[derive(Serialize)]
pub struct Trial {
    pub change: String,
    pub chosen: bool,
    pub pace: Option<Pace>,
    /// Empty unless the drafter or its vocabulary is swept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prose: Vec<Prose>,
    pub planned_device_mib: Option<u64>,
    /// Why there is no pace.
    pub obstacle: Option<String>,
    #[serde(skip)]
    times: Times,
}

/// One figure for each run, in milliseconds. Only what an axis is judged by is measured.
#[derive(Default)]
struct Times {
    turn: Vec<f64>,
    prose: Vec<f64>,
    prompt_token: Vec<f64>,
}

pub fn run(home: &Home, request: &Request, size: Option<u64>, options: &Options) -> Result<Tuning> {
    let smallest_cache = request.clone().with("cache_type_k", "q8_0").with("cache_type_v", "q8_0");
    let first =
        Contender::local(home, request).or_else(|error| Contender::local(home, &smallest_cache).or(Err(error)))?;
    let (identity, size) = (first.identity(), first.size(size)?);
    let (_, overridden) = request.layers()?;
    let axes = axes(home, &overridden, first.prepared().context("the server is not ours")?, options);
    let try_out = |change: String, request: &Request| Trial::run(home, change, request, size, options.runs, &axes);

    let (mut best, mut winner) = (request.clone(), BTreeMap::new());
    let mut trials = vec![try_out("as it is".to_owned(), request)];
    let mut leader = 0;
    for axis in &axes {
        let (start, profile) = (best.clone(), best.settle()?);
        let (held, mut challenger, mut bar) = (trials[leader].cost(axis), None, f64::INFINITY);
        for value in axis.values.iter().filter(|value| !axis.is_at(value, &profile)) {
            let mut settings = axis.settings(value);
            // Those that only come with the swept key give way to the user's own.
            settings.retain(|(key, _)| axis.keys().contains(key) || !overridden.has(key));
            let changed = settings.iter().fold(start.clone(), |request, (key, value)| request.with(key, value));
            trials.push(try_out(format!("{} = {value}", axis.name), &changed));
            let gain = trials[trials.len() - 1].cost(axis).filter(|cost| held.is_none_or(|held| cost.beats(&held)));
            if let Some(cost) = gain.filter(|cost| cost.median < bar) {
                (bar, best, challenger) = (cost.median, changed, Some((trials.len() - 1, settings)));
            }
        }
        if let Some((index, settings)) = challenger {
            (leader, trials[index].chosen) = (index, true);
            winner.extend(settings.into_iter().map(|(key, value)| (key.to_owned(), value)));
        }
    }
    trials[0].chosen = leader == 0;
    let obstacle = trials[0].obstacle.as_deref().unwrap_or_default();
    ensure!(trials[leader].pace.is_some(), "no setting could be measured: {obstacle}");

    let path = home.profile(&options.name);
    store(&path, best, &identity)?;
    Ok(Tuning { identity, size, trials, winner, profile: options.name.clone(), path })
}

/// What the user set by a flag is not swept.
fn axes(home: &Home, overridden: &Layer, server: &Prepared, options: &Options) -> Vec<Axis> {
    server.print_warnings();
    // The other drafter comes last, so that it meets this one at its best.
    let usual = || Axis::usual(server).into_iter().chain(Axis::other_drafter(home, server)).collect();
    let axes: Vec<_> = if options.sweep.is_empty() { usual() } else { options.sweep.clone() };
    // A drafter that the user names is the one to weigh the swept ones against.
    let is_contest = |axis: &Axis| axis.is_about_drafter() && !options.sweep.is_empty();
    let is_free = |axis: &Axis| is_contest(axis) || !axis.keys().iter().any(|key| overridden.has(key));
    let (free, set): (Vec<_>, Vec<_>) = axes.into_iter().partition(is_free);
    set.iter().for_each(|axis| say!("Leaving {} as you set it", axis.name));
    free
}

impl Trial {
    fn run(home: &Home, change: String, request: &Request, size: u64, runs: u16, axes: &[Axis]) -> Self {
        say!("Trying {change}");
        let (mut planned_device_mib, mut prose, mut times) = (None, Vec::new(), Times::default());
        let measured = Contender::local(home, request).and_then(|mut server| {
            let fit = server.prepared().and_then(|prepared| prepared.fit.as_ref());
            planned_device_mib = fit.map(|fit| fit.device_total.peak_bytes / MIB).filter(|&mib| mib > 0);
            let mut pacer = Pacer::new(size);
            for _ in 0..runs {
                server.serve(|endpoint| pacer.run(endpoint))?;
                if axes.iter().any(Axis::is_about_prefill) {
                    times.prompt_token.push(server.serve(|endpoint| pacer.time_prefill(endpoint))?);
                }
                if axes.iter().any(Axis::is_about_language) {
                    prose = server.serve(|endpoint| Prose::measure(endpoint, size))?;
                    times.prose.push(prose.iter().map(Prose::reply_ms).sum());
                }
            }
            times.turn = pacer.turn_times();
            pacer.pace()
        });
        let obstacle = measured.as_ref().err().map(|error| format!("{error:#}"));
        Self { change, chosen: false, pace: measured.ok(), prose, planned_device_mib, obstacle, times }
    }

    /// Less is better; `None` if it did not run.
    fn cost(&self, axis: &Axis) -> Option<Spread> {
        let Times { turn, prose, prompt_token } = self.pace.as_ref().map(|_| &self.times)?;
        match axis.is_about_prefill() {
            true => Spread::of(prompt_token.iter().copied()),
            false if axis.is_about_language() => Spread::of(turn.iter().zip(prose).map(|(turn, prose)| turn + prose)),
            false => Spread::of(turn.iter().copied()),
        }
    }
}

/// The binary that was tuned is left out, so that the profile follows promotions.
fn store(path: &Path, mut best: Request, identity: &Identity) -> Result<()> {
    best.overrides.retain(|(key, _)| key != "server");
    let conditions = identity.conditions().replace(char::is_control, " ");
    let text = format!("# Written by `ambient-engine tune` for {conditions}.\n{}", best.flatten()?.to_toml()?);
    if let Some(old) = std::fs::read(path).ok().filter(|old| old != text.as_bytes()) {
        let kept = files::with_suffix(path, ".old");
        write_privately(&kept, &old)?;
        say!("The profile that was there is now {}", kept.display());
    }
    write_privately(path, text.as_bytes())
}

/// A profile may hold an API key.
fn write_privately(path: &Path, bytes: &[u8]) -> Result<()> {
    files::create_parent(path)?;
    let created = File::options().append(true).create(true).mode(0o600).open(path);
    created.with_context(|| format!("creating {}", path.display()))?;
    files::write_atomically(path, bytes)
}
