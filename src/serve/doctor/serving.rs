//! Builds, weights, the profile and its port.

use super::{Diagnosis, Status};
use crate::base::finding::Severity;
use crate::base::home::Home;
use crate::base::register;
use crate::build::backend::Backend;
use crate::build::store::Store;
use crate::build::suitability::CardChoice;
use crate::model::weights;
use crate::serve::port;
use crate::setup::profile::Profile;
use crate::setup::{Request, Setup};
use anyhow::Result;

pub fn examine(report: &mut Diagnosis, home: &Home, profile: &Profile, request: &Request) -> Result<()> {
    builds(report, &Store::new(home))?;
    for path in profile.sources().into_iter().filter_map(|source| weights::locate(home, source).ok()) {
        report.ok("weights", path.display());
    }
    let setup = Setup::resolve(home, request)?;
    for finding in setup.findings(Severity::Warning).0 {
        let status = if finding.severity == Severity::Error { Status::Error } else { Status::Warning };
        report.add(status, "launch", finding.message, finding.fix);
    }

    if setup.build().is_some_and(|build| build.manifest.backend == Backend::Cuda) && profile.gpu_layers > 0 {
        match setup.verdict() {
            Ok(Some(CardChoice { card, remarks })) => {
                report.ok("launch", format!("would take the {}, {}", card.name, card.uuid));
                remarks.iter().for_each(|remark| report.ok("launch", remark));
            }
            Ok(None) => {}
            Err(error) => report.record(Status::Error, "launch", &error),
        }
    }

    if register::entries(home).iter().any(|entry| entry.port == profile.port) {
        report.ok("port", format!("{} is held by our own server", profile.port));
        return Ok(());
    }
    let is_free = port::require_free(&profile.host, profile.port);
    report.outcome(Status::Error, "port", is_free.map(|()| format!("{} is free", profile.port)));
    // Only now: a running server would itself be using the memory that the plan looks for.
    if let Some((problem, remedy)) = setup.fit(None).ok().and_then(|fit| fit.shortfall()) {
        report.add(Status::Error, "launch", problem, remedy);
    }
    Ok(())
}

fn builds(report: &mut Diagnosis, store: &Store) -> Result<()> {
    let active = store.active().map_err(|error| report.record(Status::Error, "build", &error)).ok().flatten();
    for build in store.list()? {
        let reason = active.as_ref().filter(|active| active.build.dir == build.dir).map(|active| active.reason);
        let status = if reason.is_some() { Status::Error } else { Status::Warning };
        let remark = reason.map(|reason| format!(" (active: {reason})")).unwrap_or_default();
        report.outcome(status, "build", build.check_cpu().map(|()| build.manifest.id + &remark));
    }
    if let Some((fact, remedy)) = active.and_then(|active| active.build.outdated()) {
        report.add(Status::Warning, "build", fact, remedy);
    }
    Ok(())
}
