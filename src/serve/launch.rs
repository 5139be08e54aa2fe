//! From a profile to a llama-server that is known to answer.

use super::logbook::{self, Logbook};
use super::ready::Ready;
use super::{port, supervise};
use crate::base::finding::{Findings, Severity};
use crate::base::hint::{self, hinted};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register;
use crate::build::store::Store;
use crate::setup::placement::{Placement, card_now};
use crate::setup::plan::Fit;
use crate::setup::plan::empirical::MIB;
use crate::setup::profile::Purpose;
use crate::setup::{Invocation, Request, Setup, invocation};
use anyhow::{Result, anyhow};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

/// How the server is run.
#[derive(Clone, Copy, clap::Args)]
pub struct Conduct {
    /// Wait for the GPU, and restart the server with back-off when it dies or stops making progress
    #[arg(long)]
    supervise: bool,
    /// Start even if the memory plan does not fit, or the build fails its self-test
    #[arg(long)]
    pub force: bool,
}

/// Checks everything, starts the server and stays with it until it ends or a signal arrives.
/// `on_ready` runs once, when the server first answers; its error stops the server.
/// `note` has the gate's word on the setup before anything starts: the gate launches servers, so we cannot ask it.
pub fn run(
    home: &Home,
    request: &Request,
    conduct: Conduct,
    note: impl FnOnce(&Setup) -> Option<String>,
    on_ready: impl FnOnce(&Ready) -> Result<()>,
) -> Result<ExitCode> {
    let setup = Arc::new(Setup::resolve(home, request)?);
    setup.findings(Severity::Error).settle()?;
    if setup.passed().purpose() == Purpose::Printing {
        let status = std::process::Command::new(&setup.server.path).args(&request.arguments).status()?;
        return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    say_if_unproven(home, &setup);
    if let Some(note) = note(&setup) {
        say!("note: {note}");
    }
    let profile = &setup.profile;
    // A bad key file should not wait for the card.
    setup.api_keys()?;
    invocation::require_watchable(&setup)?;
    let placement = await_place(&setup, conduct)?;
    let registration = register::enter(home, profile.port, placement.pinned_card().map(str::to_owned));
    // A measuring command may have left the card since.
    let placement = placement.pinned_card().and_then(card_now).map_or(placement, Placement::Card);
    if let (Placement::Card(_), Ok(Some(verdict))) = (&placement, setup.verdict()) {
        verdict.remarks.iter().for_each(|remark| say!("note: {remark}"));
    }
    match setup.fit_on(&placement) {
        _ if setup.fits_itself() || setup.passed().purpose() == Purpose::OwnModels => {}
        Ok(fit) => check_fit(&fit, conduct.force)?,
        Err(error) => say!("warning: starting without a memory plan: {error:#}"),
    }
    let invocation = Invocation::for_running(&setup, placement.pin())?;
    let log = Logbook::open(logbook::path(home, profile.port));
    let log = log.inspect_err(|error| say!("warning: `logs` will not show this server: {error:#}")).ok();
    let profile = request.profile_anywhere();
    let service = supervise::Service { registration, profile, setup: &setup, placement, invocation, log: log.as_ref() };
    let ending = service.run(conduct.supervise, on_ready);
    drop(service);
    log.into_iter().for_each(|log| log.close(ending.as_ref().err().map(hint::render)));
    ending
}

/// Fails unless the port is free and the server can reach its card.
pub fn await_place(setup: &Setup, conduct: Conduct) -> Result<Placement> {
    port::require_free(&setup.profile.host, setup.profile.port)?;
    let patience = Duration::from_secs(if conduct.supervise { setup.profile.gpu_wait_seconds } else { 0 });
    Placement::await_gpu(setup, patience)
}

fn say_if_unproven(home: &Home, setup: &Setup) {
    let Some(build) = &setup.server.build else { return };
    let (id, promoted) = (&build.manifest.id, Store::new(home).promoted_id());
    match build.verdict() {
        Some(verdict) if !verdict.passed => say!("warning: build {id} failed the gate: {}", verdict.summary),
        None if promoted.as_ref() != Some(id) => {
            say!("note: build {id} is ungated; `ambient-engine gate` proves it on this machine");
        }
        _ => {}
    }
}

fn check_fit(fit: &Fit, force: bool) -> Result<()> {
    let mut findings = Findings::default();
    let (peak, free) = (fit.host_total.peak_bytes, fit.available.host_bytes);
    match fit.shortfall() {
        Some((problem, remedy)) if force => findings.warn(problem, remedy),
        Some((problem, remedy)) => {
            let error = hinted(anyhow!("this profile does not fit: {problem}"), remedy);
            return Err(hinted(error, "`ambient-engine plan` shows the sum; --force starts regardless"));
        }
        None if peak > free => findings.warn(
            format!("with its caches full it needs {} MiB of host memory, and {} MiB are free", peak / MIB, free / MIB),
            "lower cache_ram_mib or checkpoints",
        ),
        None => {}
    }
    findings.settle()
}
