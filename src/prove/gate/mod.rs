//! Proving builds on this machine and this model, and promoting the fastest that passes.

mod answers;
mod arguments;
mod blame;
pub mod candidates;
mod check;
mod conformance;
mod consistency;
mod coverage;
mod divergence;
mod document;
mod examination;
mod fast_paths;
mod fitness;
mod logits;
mod numbers;
mod perplexity;
mod race;
pub mod self_test;
mod shaders;
mod shapes;

pub use coverage::ungated;

use super::bench::pace::Pace;
use super::bench::{self, Contender, Identity};
use super::workload::Endpoint;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::store::{Build, Store, Verdict};
use crate::serve::private::Prepared;
use crate::setup::Request;
use anyhow::{Context, Result, bail};
use blame::Blame;
use check::{Check, first_failure};
use coverage::Coverage;
use examination::Examination;
use fitness::{Replayed, Workload};
use serde::Serialize;
use std::path::PathBuf;

pub struct Options {
    pub size: Option<u64>,
    pub turns: usize,
    pub runs: usize,
    /// A llama-server beside the llama-perplexity to trust, in place of the stock prism build.
    pub reference: Option<PathBuf>,
    pub promote: bool,
}

#[derive(Serialize)]
pub struct Gating {
    pub passed: bool,
    /// The fastest build that passed.
    pub winner: Option<String>,
    /// The build that is promoted now, whether or not by this gate.
    pub promoted: Option<String>,
    pub size: u64,
    pub candidates: Vec<Examined>,
}

#[derive(Default, Serialize)]
pub struct Examined {
    #[serde(flatten)]
    pub identity: Identity,
    pub passed: bool,
    pub checks: Vec<Check>,
    pub blame: Option<Blame>,
    pub replays: Vec<Replayed>,
    pub pace: Option<Pace>,
    /// What a pass covers.
    #[serde(skip)]
    coverage: Option<Coverage>,
}

impl Examined {
    fn new(identity: Identity) -> Self {
        Self { identity, passed: true, ..Self::default() }
    }

    fn add(&mut self, checks: impl IntoIterator<Item = Check>) {
        self.checks.extend(checks);
        self.passed = self.failure().is_none();
    }

    /// Adds the checks, and fails if one does. `blame` gets the name of the first that failed.
    fn require(&mut self, checks: Result<Vec<Check>>, blame: impl FnOnce(&str) -> Option<Blame>) -> Result<()> {
        self.add(checks.unwrap_or_else(|error| vec![Check::crashed(&error)]));
        let Some(failed) = first_failure(&self.checks) else { return Ok(()) };
        self.blame = blame(&failed.name);
        bail!("the check {} failed", failed.name)
    }

    fn conditions(&self, size: u64) -> String {
        format!("{}, size {size}", self.identity.conditions())
    }

    fn failure(&self) -> Option<String> {
        first_failure(&self.checks).map(|check| format!("{}: {}", check.name, check.detail))
    }
}

/// Of builds that are equally fast, the earlier in `builds` wins.
pub fn run(home: &Home, request: &Request, builds: &[Build], options: &Options) -> Result<Gating> {
    let store = Store::new(home);
    let serving = |server: PathBuf| request.clone().forcing("server", server.display());
    let (identity, size) = conditions(home, builds.iter().map(|build| serving(build.server())), options)?;
    let workload = Workload { size, turns: options.turns, session: 0, synthetic: identity.synthetic };
    let plainly = |server| Prepared::new(home, &serving(server).forcing("speculation", "none"));

    let (mut candidates, asked_size) = (Vec::new(), options.size);
    for build in builds {
        say!("Gating {}", build.manifest.id);
        let mut examined = Examined::new(Identity { name: build.manifest.id.clone(), ..identity.clone() });
        let request = &serving(build.server());
        let stock = match &options.reference {
            Some(server) => Some(plainly(server.clone()).context("the reference")?),
            None => candidates::stock_prism(&store, build.manifest.backend)?.and_then(|it| plainly(it.server()).ok()),
        };
        let twin = candidates::twin(&store, &build.manifest)?.and_then(|twin| plainly(twin.server()).ok());
        let candidate = Prepared::new(home, request).inspect_err(|error| examined.add([Check::crashed(error)]));
        let outcome = candidate.and_then(|ref candidate| {
            Examination { home, request, candidate, stock, twin, workload, asked_size }.run(&mut examined)
        });
        outcome.or_else(|error| if examined.passed { Err(error) } else { Ok(()) })?;
        candidates.push(examined);
    }

    let entrants = builds.iter().zip(&mut candidates).filter(|(_, examined)| examined.passed);
    let entrants = entrants.map(|(build, examined)| (serving(build.server()), examined));
    race::run(home, entrants.collect(), size, options.runs)?;
    for (build, examined) in builds.iter().zip(&mut candidates) {
        let conditions = examined.conditions(size);
        race::compare_with_last_gate(examined, build.verdict().filter(|last| last.conditions == conditions));
    }
    let winner = race::winner(&candidates).map(|index| &builds[index]);
    if options.promote {
        settle(&store, builds, &candidates, size, winner)?;
    }
    let winner = winner.map(|build| build.manifest.id.clone());
    Ok(Gating { passed: winner.is_some(), winner, promoted: store.promoted_id(), size, candidates })
}

/// What no candidate can start with is the profile's fault or the machine's, and no verdict on a build.
fn conditions(home: &Home, requests: impl Iterator<Item = Request>, options: &Options) -> Result<(Identity, u64)> {
    let mut contenders: Vec<_> = requests.map(|request| Contender::local(home, &request)).collect();
    contenders.sort_by_key(Result::is_err);
    let first = contenders.into_iter().next().context("there is no build yet").hint("run `ambient-engine build`")??;
    first.prepared().inspect(|prepared| prepared.print_warnings());
    Ok((first.identity(), first.size(options.size)?))
}

fn settle(store: &Store, builds: &[Build], candidates: &[Examined], size: u64, winner: Option<&Build>) -> Result<()> {
    let ungated = store.promoted_id().is_none().then(|| store.active()).transpose()?.flatten();
    for (build, examined) in builds.iter().zip(candidates) {
        // A failure puts what passed before in doubt too.
        let covered = examined.coverage.clone().filter(|_| examined.passed).map(|coverage| coverage.added_to(build));
        let verdict = Verdict {
            covered: serde_json::to_value(covered.unwrap_or_default())?,
            passed: examined.passed,
            summary: examined.failure().unwrap_or_default(),
            conditions: examined.conditions(size),
            turn_ms: examined.pace.as_ref().map(|pace| pace.turn_ms.median),
        };
        build.record(&verdict)?;
        // What served until now has proved itself too, so `rollback` may return to it.
        if examined.passed && ungated.as_ref().is_some_and(|active| active.build.dir == build.dir) {
            store.promote(build)?;
        }
    }
    winner.map_or(Ok(()), |build| store.promote(build))
}

/// Only the part about ambient and the engine's report, on an endpoint that is already running.
pub fn run_on(endpoint: &Endpoint, options: &Options) -> Result<Gating> {
    let contender = Contender::Remote(endpoint.clone());
    let (mut examined, size) = (Examined::new(contender.identity()), contender.size(options.size)?);
    say!("Gating {}", examined.identity.name);
    examined.identity.note_occupancy(endpoint);
    let (session, synthetic) = (bench::new_session(), examined.identity.synthetic);
    let workload = Workload { size, turns: options.turns, session, synthetic };
    let checks = fitness::check(endpoint, workload, &mut examined.replays)?;
    examined.add(checks.into_iter().chain([fast_paths::check(endpoint, None)]));
    Ok(Gating { passed: examined.passed, winner: None, promoted: None, size, candidates: vec![examined] })
}
