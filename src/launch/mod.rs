//! From a profile to a llama-server that is known to answer.

pub(crate) mod claim;
pub mod client;
mod command;
mod defaults;
pub mod drop_in;
mod forecast;
mod liveness;
mod memory;
mod models;
mod placement;
pub mod port;
mod private;
mod process;
mod ready;
mod request;
mod resolve;
mod rules;
pub mod running;
mod server;
mod setup;
mod supervise;
pub(crate) mod systemd;

pub use command::Invocation;
pub(crate) use defaults::draft_vocabulary;
pub(crate) use memory::fitted;
pub use models::{Model, Models};
pub use private::{Prepared, Private};
pub use ready::Ready;
pub use request::Request;
pub(crate) use server::Server;
pub(crate) use server::{DISK_FLAG, PREFETCH_FLAG, WINDOW_FLAG};
pub use setup::Setup;

use crate::finding::Findings;
use crate::hint::{self, hinted};
use crate::home::Home;
use crate::logbook::{self, Logbook};
use crate::plan::{Fit, empirical::MIB};
use crate::profile::Purpose;
use crate::progress::say;
use crate::store::Store;
use anyhow::{Result, anyhow};
use claim::Claim;
use placement::Placement;
use std::process::ExitCode;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Start even if the memory plan does not fit, or the build fails its self-test.
    pub force: bool,
    /// Wait for the GPU, and restart the server when it dies or stops making progress.
    pub supervise: bool,
}

/// Checks everything, starts the server and stays with it until it ends or a signal arrives.
/// `on_ready` runs once, when the server first answers; its error stops the server.
pub fn run(
    home: &Home,
    request: &Request,
    options: Options,
    on_ready: impl FnOnce(&Ready) -> Result<()>,
) -> Result<ExitCode> {
    run_noting(home, request, options, |_| None, on_ready)
}

/// As [`run`], with a note of the caller's on the setup before anything starts.
pub(crate) fn run_noting(
    home: &Home,
    request: &Request,
    options: Options,
    note: impl FnOnce(&Setup) -> Option<String>,
    on_ready: impl FnOnce(&Ready) -> Result<()>,
) -> Result<ExitCode> {
    let setup = Setup::resolve(home, request)?;
    setup.require_sound()?;
    if setup.passed().purpose() == Purpose::Printing {
        let status = std::process::Command::new(&setup.server.path).args(&request.arguments).status()?;
        return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    say_if_unproven(home, &setup);
    if let Some(note) = note(&setup) {
        say!("note: {note}");
    }
    let profile = &setup.profile;
    let (invocation, keys) = (Invocation::new(&setup)?, setup.api_keys()?);
    command::require_watchable(&setup)?;
    let placement = await_place(&setup, options)?;
    let _claim = Claim::stake(home, profile.port, placement.pinned_card().map(str::to_owned));
    let placement = placement.refreshed();
    if let (Placement::Card(_), Ok(Some(verdict))) = (&placement, setup.verdict()) {
        verdict.remarks.iter().for_each(|remark| say!("note: {remark}"));
    }
    match memory::fit_on(&setup, &placement) {
        _ if setup.fits_itself() || setup.passed().purpose() == Purpose::OwnModels => {}
        Ok(fit) => check_fit(&fit, options.force)?,
        Err(error) => say!("warning: starting without a memory plan: {error:#}"),
    }
    let invocation = invocation.on_card(placement.pinned_card()).with_keys(&keys);
    let log = Logbook::open(logbook::path(home, profile.port));
    let log = log.inspect_err(|error| say!("warning: `logs` will not show this server: {error:#}")).ok();
    let key = keys.into_iter().next();
    let service = supervise::Service { home, setup: &setup, placement, invocation, key, log: log.as_ref() };
    let ending = service.run(options.supervise, on_ready);
    if let (Some(log), Err(error)) = (log, &ending) {
        log.close_with(&hint::render(error));
    }
    ending
}

/// Fails unless the port is free and the server can reach its card.
pub(crate) fn await_place(setup: &Setup, options: Options) -> Result<Placement> {
    port::require_free(&setup.profile.host, setup.profile.port)?;
    let patience = Duration::from_secs(if options.supervise { setup.profile.gpu_wait_seconds } else { 0 });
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
