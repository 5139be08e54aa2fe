//! Trying a newer upstream commit: do the hooks apply, does it build, does it pass the gate?

use super::bench;
use super::gate::{self, candidates};
use super::report::Document;
use crate::base::hint;
use crate::base::home::Home;
use crate::build::compile;
use crate::build::store::{Build, Store};
use crate::setup;
use anyhow::Result;
use serde::Serialize;

pub struct Request {
    /// Its pin is the one to move on from.
    pub build: compile::Request,
    /// A branch, tag or full commit id; `None` is the repository's default branch.
    pub to: Option<String>,
    /// `None` stops once the hooks are known to apply.
    pub gate: Option<(setup::Request, gate::Options)>,
    /// Without it, a build is not gated while that would slow an endpoint.
    pub beside_server: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Current,
    HooksApply,
    HooksFail,
    BuildFails,
    GateFails,
    AlreadyGated,
    Slower,
    Promoted,
}

#[derive(Default, Serialize)]
pub struct Update {
    pub upstream: String,
    pub from: String,
    pub commit: String,
    pub outcome: Outcome,
    /// Which hooks do not fit, or what the compiler said.
    pub problem: Option<String>,
    pub build: Option<String>,
    /// The build that `launch` runs now.
    pub active: Option<String>,
    pub gate: Option<gate::Gating>,
}

pub fn run(home: &Home, mut request: Request) -> Result<Update> {
    let (store, pin) = (Store::new(home), request.build.pin.clone());
    let active = || anyhow::Ok(store.active()?.map(|active| active.build));
    let serving = active()?;
    let same_tree = serving.as_ref().filter(|build| request.gate.is_some() && build.manifest.upstream == pin.name);
    request.build.pin = pin.moved_to(request.to.as_deref())?;
    request.build.on_trial = true;
    let mut report = Update {
        from: same_tree.map_or(pin.commit, |build| build.manifest.commit.clone()),
        upstream: pin.name,
        commit: request.build.pin.commit.clone(),
        ..Update::default()
    };
    if report.commit != report.from {
        report.outcome = try_out(home, &request, serving, &mut report)?;
    }
    report.active = active()?.map(|build| build.manifest.id);
    Ok(report)
}

fn try_out(home: &Home, request: &Request, serving: Option<Build>, report: &mut Update) -> Result<Outcome> {
    let tree = request.build.pin.pristine(home)?;
    if let Some(Err(error)) =
        request.build.engine.as_ref().map(|series| series.changes_for(&tree, request.build.backend))
    {
        report.problem = Some(format!("{error:#}"));
        return Ok(Outcome::HooksFail);
    }
    let Some((profile, options)) = &request.gate else { return Ok(Outcome::HooksApply) };
    let candidate = match compile::run(home, &request.build) {
        Ok(outcome) => outcome.build,
        Err(error) => {
            report.problem = Some(hint::render(&error));
            return Ok(Outcome::BuildFails);
        }
    };
    report.build = Some(candidate.manifest.id.clone());
    // Otherwise a timer would undo every rollback.
    if candidate.verdict().is_some() {
        return Ok(Outcome::AlreadyGated);
    }
    if let Some(rival) = bench::rival(home, profile).filter(|_| !request.beside_server) {
        report.problem = Some(format!(
            "It is built, but not gated, because that would slow the server on port {}.\n\
            Stop that server and run `ambient-engine update` again.",
            rival.port
        ));
        return Ok(Outcome::HooksApply);
    }
    let reserved = bench::reserve(home, profile, request.beside_server)?;
    let builds = candidates::distinct([candidate].into_iter().chain(serving));
    let gated = gate::run(home, &reserved.request, &builds, options)?;
    let gated = report.gate.insert(gated);
    Ok(match gated.candidates[0].passed {
        true if gated.winner == report.build => Outcome::Promoted,
        true => Outcome::Slower,
        false => Outcome::GateFails,
    })
}

impl Update {
    pub fn is_good(&self) -> bool {
        !matches!(self.outcome, Outcome::HooksFail | Outcome::BuildFails | Outcome::GateFails)
    }

    pub fn document(&self) -> Document {
        let build = self.build.as_deref().unwrap_or_default();
        let verdict = match self.outcome {
            Outcome::Current => "is already in use",
            Outcome::HooksApply => "takes every hook",
            Outcome::HooksFail => "does not take the engine's hooks",
            Outcome::BuildFails => "takes the hooks, but does not build",
            Outcome::GateFails => "builds, but fails the gate",
            Outcome::AlreadyGated => &format!("has been gated before; `ambient-engine gate {build}` tries it again"),
            Outcome::Slower => "passes the gate, but is slower than the serving build",
            Outcome::Promoted => "passes the gate and is promoted; restart the server to use it",
        };
        let (mut summary, sections) =
            self.gate.as_ref().map(|gate| gate.document()).map(|it| (it.summary, it.sections)).unwrap_or_default();
        summary.push(format!("{} at {} {verdict}.", self.upstream, self.commit));
        summary.extend(self.problem.iter().flat_map(|problem| problem.lines()).map(str::to_owned));
        summary.extend(self.active.iter().map(|id| format!("`launch` runs {id}.")));
        Document { title: "ambient-engine update".to_owned(), summary, sections }
    }
}
