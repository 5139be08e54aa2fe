//! What `up` builds: the tree that it wants, or the next best thing when that tree lets the engine down.

use super::failure::{Failure, Misfit};
use super::job::Job;
use super::page::Retry;
use super::setback::Setback;
use super::{Request, recipe};
use crate::base::hint::hinted;
use crate::base::progress::{alarm, say};
use crate::build::store::{Age, Build, Provenance};
use anyhow::{Result, anyhow, ensure};

pub const SECOND_TREE: &str = "mainline";

pub struct Order {
    pub first: Request,
    /// The same on the second tree, if the user named none.
    second: Option<Request>,
    /// The active build, if it is an older release's answer to this very order.
    pub old: Option<Build>,
}

impl Order {
    pub fn new(mut first: Request, mut second: Option<Request>, active: Option<Build>) -> Self {
        let old = active.filter(|build| [&first].into_iter().chain(&second).any(|request| renews(request, build)));
        // An older engine that works on the first tree is a smaller loss than a change of tree.
        second.take_if(|_| old.as_ref().is_some_and(|old| renews(&first, old)));
        // The old build stays active until the new one has answered.
        [&mut first].into_iter().chain(&mut second).for_each(|request| request.on_trial = old.is_some());
        Self { first, second, old }
    }

    /// Runs `job`, which was prepared from the first request, and goes on to the second if the tree is at fault.
    pub fn fill(&self, job: &Job) -> Result<Build> {
        let failure = match attempt(job, self.second.is_some() || self.old.is_some()) {
            Ok(build) => return self.accept(build),
            Err(failure) => failure,
        };
        let (Some(misfit), Some(second)) = (failure.misfit, &self.second) else { return Err(failure.error) };
        let tree = &self.first.pin.name;
        alarm(&format!(
            "the {tree} tree {misfit}, so `up` goes on with {SECOND_TREE}\n{:#}\n\
            The engine is the same on both. `ambient-engine build --upstream {tree}` tries {tree} again.",
            failure.error
        ));
        let job = Job::prepare(job.home, second)?;
        self.accept(attempt(&job, self.old.is_some()).map_err(|failure| failure.error)?)
    }

    fn accept(&self, build: Build) -> Result<Build> {
        ensure!(self.old.is_none() || !build.has_failed(), "build {} has failed the gate", build.manifest.id);
        Ok(build)
    }
}

/// Where there is something else to serve, a failure that is on record is not waited for again.
fn attempt(job: &Job, has_alternative: bool) -> Result<Build, Failure> {
    if let Some(Setback { misfit, cause }) = Setback::standing(job).filter(|_| has_alternative) {
        let error = hinted(anyhow!("in an earlier run, {cause}"), "`ambient-engine build` tries it again");
        return Err(Failure { error, misfit: Some(misfit) });
    }
    let outcome = job.run(Retry::UnlessSlow);
    if let Err(Failure { error, misfit: Some(misfit @ (Misfit::Fetch | Misfit::Compile)) }) = &outcome {
        Setback { misfit: *misfit, cause: format!("{error:#}") }.record(job)?;
    }
    outcome.inspect(|outcome| say!("{outcome}")).map(|outcome| outcome.build)
}

/// Whether `request` asks for `old` again, but with this release's engine.
fn renews(request: &Request, old: &Build) -> bool {
    let (now, made) = (recipe::provenance(request), &old.manifest);
    let but_for_tools = |it: &Provenance| Provenance { nvcc: None, managed: false, ..it.clone() };
    matches!(old.age(), Age::Replaceable | Age::Held)
        && request.engine.is_some()
        && (&request.pin.name, request.backend, &request.defines) == (&made.upstream, made.backend, &made.defines)
        && (request.architectures.is_empty()
            || super::architecture::choose(&request.architectures, &[]).is_ok_and(|asked| asked == made.architectures))
        && made.provenance.as_ref().is_some_and(|then| but_for_tools(then) == but_for_tools(&now))
}
