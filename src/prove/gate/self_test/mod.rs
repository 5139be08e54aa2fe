//! The test that a build takes before it first serves a model, and the search for one that passes it.

mod passes;
mod record;

use super::answers::Answers;
use super::blame::{self, Blame};
use super::check::Outcome;
use crate::base::finding::Severity;
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::base::progress::{alarm, say};
use crate::build::store::{Build, Store};
use crate::serve::launch::{self, Conduct};
use crate::setup::profile::Purpose;
use crate::setup::{Request, Setup};
use anyhow::{Result, anyhow};
use passes::Passes;
use record::Record;

const EVERY_FEATURE: &str = "all";
const FORCE: &str = "--force serves regardless";

/// What may be served if the build that was asked for answers wrongly.
#[derive(Clone, Copy)]
pub enum Fallback<'a> {
    /// Nothing, because the caller still has this build, which the new one is to replace.
    LastGood(&'a Build),
    /// The same build without the feature at fault.
    SameBuild,
    /// That, or else another build in the store, or else the one that this makes.
    AnyBuild(Option<&'a dyn Fn() -> Result<Build>>),
}

/// What is to be served.
pub struct Choice {
    pub request: Request,
    /// False if it is served only because the user insists.
    pub has_passed: bool,
}

/// How one build answers.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Standing {
    Right,
    /// It is right with this value of `AMBIENT_DISABLE`.
    Without(String),
    Wrong,
}

struct SelfTest<'a> {
    home: &'a Home,
    request: &'a Request,
    answers: Answers,
    record: Record,
}

/// A request that has nothing to be held against, or that a launch will refuse anyway, comes back as it is.
pub fn choose(home: &Home, request: &Request, conduct: Conduct, fallback: Fallback) -> Result<Choice> {
    let setup = Setup::resolve(home, request)?;
    let as_it_is = |has_passed| Ok(Choice { request: request.clone(), has_passed });
    let can_start = setup.passed().purpose() == Purpose::Chat && !setup.findings(Severity::Error).has_errors();
    let Some(build) = setup.build().filter(|_| can_start) else { return as_it_is(true) };
    let published = Answers::published(&setup.models.target);
    let gated = match fallback {
        Fallback::LastGood(old) => Some(old).filter(|old| old.verdict().is_some_and(|verdict| verdict.passed)),
        _ => None,
    };
    if published.is_none() && gated.is_none() || Passes::recall(&setup) == Some(Standing::Right) {
        return as_it_is(true);
    }
    launch::await_place(&setup, conduct)?;
    let of_gated = |old: &Build| Answers::of_build(home, &serving(request, old), &old.manifest.id).ok();
    // An old build that cannot run this model is no loss.
    let Some(answers) = published.or_else(|| gated.and_then(of_gated)) else { return as_it_is(true) };
    let mut test = SelfTest { home, request, answers, record: Record::new(home, &setup) };
    if !conduct.force {
        return Ok(Choice { request: test.search(build, fallback)?, has_passed: true });
    }
    let standing = test.standing_of(build, false);
    let has_passed = standing.as_ref().is_ok_and(|standing| *standing == Standing::Right);
    if has_passed {
        test.accept(build, Standing::Right)?;
    } else {
        let why = standing.map_or_else(|error| format!("{error:#}"), |_| test.record.summary());
        alarm(&format!(
            "build {} has not passed its self-test, and serves because of --force\n{why}",
            build.manifest.id
        ));
    }
    as_it_is(has_passed)
}

fn serving(request: &Request, build: &Build) -> Request {
    request.clone().forcing("server", build.server().display())
}

impl SelfTest<'_> {
    /// Doing without one feature is taken at once. Doing without the whole engine is the last resort.
    fn search(&mut self, wanted: &Build, fallback: Fallback) -> Result<Request> {
        let may_disable = !matches!(fallback, Fallback::LastGood(_));
        let (stored, second_tree) = match fallback {
            Fallback::AnyBuild(second_tree) => (self.alternatives_to(wanted)?, second_tree),
            _ => Default::default(),
        };
        let made = second_tree.into_iter().filter_map(|make| {
            say!("No build in the store answers rightly, so `up` makes one from another tree");
            make().inspect_err(|error| say!("warning: that build failed: {error:#}")).ok()
        });
        let (mut tried, mut last_resort) = (Vec::new(), None);
        for build in [wanted.clone()].into_iter().chain(stored).chain(made) {
            if tried.contains(&build.dir) {
                continue;
            }
            tried.push(build.dir.clone());
            match self.standing_of(&build, may_disable) {
                Err(error) if build.dir == wanted.dir => return Err(error).hint(FORCE),
                Err(_) | Ok(Standing::Wrong) => {}
                Ok(Standing::Without(features)) if features == EVERY_FEATURE => drop(last_resort.get_or_insert(build)),
                Ok(standing) => return self.settle_on(wanted, &build, standing),
            }
        }
        match last_resort {
            Some(build) => self.settle_on(wanted, &build, Standing::Without(EVERY_FEATURE.to_owned())),
            None => {
                let error = anyhow!("build {} fails its self-test: {}", wanted.manifest.id, self.record.summary());
                Err(hinted(error, FORCE))
            }
        }
    }

    /// The builds of its kind, those that have passed a gate first.
    fn alternatives_to(&self, wanted: &Build) -> Result<Vec<Build>> {
        let mut builds = Store::new(self.home).list()?;
        builds.retain(|build| build.manifest.backend == wanted.manifest.backend && !build.has_failed());
        builds.sort_by_key(|build| (build.manifest.engine.is_none(), build.verdict().is_none()));
        Ok(builds)
    }

    /// The error is the machine's or the profile's.
    fn standing_of(&mut self, build: &Build, may_disable: bool) -> Result<Standing> {
        let request = serving(self.request, build);
        let setup = Setup::resolve(self.home, &request)?;
        if let Some(standing) = Passes::recall(&setup).filter(|it| may_disable || *it == Standing::Right) {
            return Ok(standing);
        }
        say!("Checking that build {} answers rightly", build.manifest.id);
        if self.passes(build, &request, "")? {
            return Ok(Standing::Right);
        }
        if !may_disable || !build.has_kernels() {
            return Ok(Standing::Wrong);
        }
        let passes_without = |list: &str| {
            say!("  Trying again with AMBIENT_DISABLE={list}");
            self.passes(build, &blame::without(&request, &setup, list), list).unwrap_or(false)
        };
        Ok(match blame::find(passes_without) {
            Blame::Feature(name) => Standing::Without(name),
            Blame::SeveralFeatures => Standing::Without(EVERY_FEATURE.to_owned()),
            Blame::NotTheEngine => Standing::Wrong,
        })
    }

    fn passes(&mut self, build: &Build, request: &Request, disabled: &str) -> Result<bool> {
        let check = self.answers.check(self.home, request)?;
        self.record.add(build, disabled, &check);
        Ok(check.outcome == Outcome::Pass)
    }

    /// Says what is served in place of what was wanted, and makes a later launch do the same.
    fn settle_on(&self, wanted: &Build, build: &Build, standing: Standing) -> Result<Request> {
        let (store, id) = (Store::new(self.home), &build.manifest.id);
        let mut changes = Vec::new();
        if build.dir != wanted.dir {
            changes.push(format!("build {} answers wrongly, so {id} serves in its place", wanted.manifest.id));
            if let Some(active) = store.active()?.filter(|active| active.build.dir == wanted.dir) {
                store.replace(&active.build, build)?;
            }
        }
        if let Standing::Without(features) = &standing {
            changes.push(format!("build {id} answers rightly only with AMBIENT_DISABLE={features}, and serves so"));
        }
        if !changes.is_empty() {
            alarm(&format!("{}\n{}", changes.join("; "), self.record.summary()));
        }
        self.accept(build, standing)
    }

    fn accept(&self, build: &Build, standing: Standing) -> Result<Request> {
        let request = serving(self.request, build);
        let setup = Setup::resolve(self.home, &request)?;
        Passes::remember(&setup, &standing);
        Ok(match standing {
            Standing::Without(features) => blame::without(&request, &setup, &features),
            _ => request,
        })
    }
}
