//! One server's life, and the next one's when it is supervised.

use super::logbook::Logbook;
use super::process::{Interruption, Process, StopRequests};
use super::ready::{self, Ready};
use super::{liveness, port};
use crate::base::hint::{self, hinted};
use crate::base::progress::say;
use crate::base::register::{Registration, Serving};
use crate::setup::Setup;
use crate::setup::features::Report;
use crate::setup::invocation::Invocation;
use crate::setup::placement::Placement;
use anyhow::{Result, anyhow};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use libsystemd::daemon::{self, NotifyState};
use signal_hook::consts::{SIGILL, SIGKILL};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

const REPORT_WITHIN: Duration = Duration::from_secs(10);
const MIN_STALL: Duration = Duration::from_secs(30);
/// A server is stuck after this many times what one batch took at warm-up speed.
const STALL_BATCHES: f64 = 4.0;
const MAX_DELAY: Duration = Duration::from_secs(60);
/// A server that stayed up this long earns a prompt restart again.
const STEADY: Duration = Duration::from_secs(60);
/// A server that has never been ready is more likely set up wrongly than unlucky.
const FIRST_ATTEMPTS: u32 = 3;

pub struct Service<'a> {
    pub registration: Registration,
    /// The profile's name or file.
    pub profile: String,
    pub setup: &'a Arc<Setup>,
    pub placement: Placement,
    pub invocation: Invocation,
    pub log: Option<&'a Logbook>,
}

enum Ending {
    Asked,
    Failed { error: anyhow::Error, served_for: Duration },
}

impl Service<'_> {
    pub fn run(&self, supervise: bool, on_ready: impl FnOnce(&Ready) -> Result<()>) -> Result<ExitCode> {
        let mut stop_requests = StopRequests::listen()?;
        let mut on_first_ready = Some(on_ready);
        let mut delays = back_off();
        for restarts in 0.. {
            let ending = self.live(supervise, restarts, &mut stop_requests, &mut on_first_ready)?;
            let Ending::Failed { error, served_for } = ending else { break };
            if !supervise || (on_first_ready.is_some() && restarts + 1 == FIRST_ATTEMPTS) {
                return Err(error);
            }
            if served_for >= STEADY {
                delays = back_off();
            }
            let delay = delays.next().unwrap_or(MAX_DELAY);
            say!("{}\nRestarting in {} s", hint::render(&error), delay.as_secs());
            if stop_requests.wait(delay).is_some() {
                break;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn live(
        &self,
        supervise: bool,
        restarts: u32,
        stop_requests: &mut StopRequests,
        on_first_ready: &mut Option<impl FnOnce(&Ready) -> Result<()>>,
    ) -> Result<Ending> {
        let failed = |error| Ok(Ending::Failed { error, served_for: Duration::ZERO });
        let mut process = match self.start(restarts) {
            Ok(process) => process,
            Err(error) => return failed(error),
        };
        let (pid, key) = (process.id(), self.invocation.keys.first().cloned());
        let (setup, placement) = (Arc::clone(self.setup), self.placement.clone());
        let warm_up = move |is_abandoned: &dyn Fn() -> bool| {
            let ready = ready::try_out(&setup, &placement, key, pid, is_abandoned)?;
            Ok((ready.client.report(REPORT_WITHIN), ready))
        };
        let (report, ready) = match process.watch(stop_requests, warm_up) {
            Ok(Ok(both)) => both,
            Ok(Err(error)) => return failed(error),
            Err(Interruption::Exited(status)) => return failed(exit_error(status, "before it was ready")),
            Err(Interruption::Asked) => return Ok(Ending::Asked),
        };
        let Setup { server, models, profile, .. } = &**self.setup;
        let (url, server, model) = (ready.client.url.clone(), server.path.clone(), models.target.path.clone());
        let api_key_file = profile.api_key_file.clone();
        let further = [&models.drafter, &models.projector, &models.adapter].into_iter().flatten();
        let (profile, further_files) = (Some(self.profile.clone()), further.map(|it| it.path.clone()).collect());
        let serving = Serving { url, pid, server, model, api_key_file, restarts, profile, further_files };
        self.registration.note(Some(serving));
        say_what_is_off(report);
        self.say_ready(&ready);
        // If systemd started us, the units that wait for this one may start now.
        if let Err(error) = daemon::notify(false, &[NotifyState::Ready]) {
            say!("warning: could not tell systemd that the server is ready: {error}");
        }
        on_first_ready.take().map(|on_ready| on_ready(&ready)).transpose()?;

        let (since, patience) = (Instant::now(), self.stall_patience(&ready));
        let sleeps_after = self.setup.passed().value("--sleep-idle-seconds").and_then(|text| text.parse().ok());
        let watch = liveness::Watch { pid, patience, sleeps_after: sleeps_after.map(Duration::from_secs) };
        let stall = move |is_abandoned: &dyn Fn() -> bool| {
            while !supervise && !is_abandoned() {
                std::thread::sleep(Duration::from_secs(1));
            }
            watch.await_stall(&ready.client, is_abandoned)
        };
        let error = match process.watch(stop_requests, stall) {
            Ok(Err(reason)) => anyhow!("the server is stuck: {reason}"),
            Err(Interruption::Exited(status)) if status.success() && !supervise => return Ok(Ending::Asked),
            Err(Interruption::Exited(status)) => exit_error(status, "while serving"),
            Err(Interruption::Asked) => return Ok(Ending::Asked),
        };
        Ok(Ending::Failed { error, served_for: since.elapsed() })
    }

    fn start(&self, restarts: u32) -> Result<Process> {
        if restarts > 0 {
            port::require_free(&self.setup.profile.host, self.setup.profile.port)?;
            if self.placement != Placement::Cpu {
                self.setup.server.require_device(self.placement.pin())?;
            }
        }
        let mut command = self.invocation.command();
        if let Some(log) = self.log {
            command.stderr(log.pipe.try_clone()?);
        }
        Process::spawn(command)
    }

    fn stall_patience(&self, ready: &Ready) -> Duration {
        let profile = &self.setup.profile;
        let batches = STALL_BATCHES * profile.batch as f64 * ready.seconds_per_prompt_token;
        let measured = Duration::try_from_secs_f64(batches).unwrap_or_default().max(MIN_STALL);
        profile.stall_seconds.map_or(measured, Duration::from_secs)
    }

    fn say_ready(&self, ready: &Ready) {
        let Ready { client, model, drafted, accepted, .. } = ready;
        let drafting = match drafted {
            0 => "not drafting".to_owned(),
            _ => format!("drafting ({accepted} of {drafted} accepted in the warm-up)"),
        };
        say!("Ready at {}/v1: {model} on {}, {drafting}", client.url, self.placement);
    }
}

fn say_what_is_off(report: Result<Option<Report>>) {
    let report = report.inspect_err(|error| say!("warning: there is no telling which fast paths are on: {error:#}"));
    report.iter().flatten().flat_map(Report::slowdowns).for_each(|slowdown| say!("warning: {slowdown}"));
}

fn exit_error(status: ExitStatus, when: &str) -> anyhow::Error {
    let hint = match status.signal() {
        Some(SIGKILL) => "if nobody killed it, the host ran out of memory: lower cache_ram_mib",
        Some(SIGILL) => "it was compiled for another processor: run `ambient-engine build` here",
        _ => "its log above says why; `ambient-engine inspect` and `ambient-engine doctor` check the usual causes",
    };
    hinted(anyhow!("the server ended {when} ({status})"), hint)
}

/// The pauses before restarts.
fn back_off() -> ExponentialBackoff {
    ExponentialBuilder::new().with_max_delay(MAX_DELAY).without_max_times().build()
}

#[cfg(test)]
mod tests {
    #[test]
    fn delays_double_up_to_a_minute() {
        let delays: Vec<_> = super::back_off().take(8).map(|delay| delay.as_secs()).collect();
        assert_eq!(delays, [1, 2, 4, 8, 16, 32, 60, 60]);
    }
}
