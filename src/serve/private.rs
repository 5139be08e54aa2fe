//! A server of our own for measuring: on a free loopback port, with its log apart and no cache on disk, gone when dropped.

use super::process::Process;
use super::ready::{self, Ready};
use crate::base::finding::Severity;
use crate::base::gpu::Card;
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::setup::Setup;
use crate::setup::invocation::{self, Invocation};
use crate::setup::placement::{Placement, card_now};
use crate::setup::plan::Fit;
use crate::setup::plan::empirical::MIB;
use crate::setup::request::Request;
use anyhow::{Context, Result, anyhow, bail};
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use tempfile::TempDir;

const LOOPBACK: &str = "127.0.0.1";
const TOOL_WITHIN: Duration = Duration::from_secs(1800);
const LOG_TAIL_BYTES: u64 = 1 << 20;

/// A request that has passed the checks of `launch`.
pub struct Prepared {
    pub setup: Setup,
    /// `None` for a model that the plan does not know.
    pub fit: Option<Fit>,
    pub placement: Placement,
    home: Home,
    request: Request,
    /// A server deletes the stored conversations that it is not to keep, so it must never see the user's folder.
    _cache_dir: TempDir,
}

pub struct Private {
    pub ready: Ready,
    process: Process,
    log: File,
    /// As it was before the server started.
    card: Option<Card>,
}

impl Prepared {
    pub fn new(home: &Home, request: &Request) -> Result<Self> {
        let cache_dir = tempfile::tempdir().context("making a folder for the cache")?;
        let port = TcpListener::bind((LOOPBACK, 0)).context("finding a free port")?.local_addr()?.port();
        let request = request.clone().forcing("host", LOOPBACK).forcing("port", port);
        let request = request.forcing("cache_disk", "off").forcing("cache_dir", cache_dir.path().display());
        let setup = Setup::resolve(home, &request)?;
        if let Some(fault) = setup.findings(Severity::Error).0.iter().find(|found| found.severity == Severity::Error) {
            return Err(hinted(anyhow!(fault.message.clone()), &fault.fix));
        }
        invocation::require_watchable(&setup)?;
        let placement = Placement::await_gpu(&setup, Duration::ZERO)?;
        let fit = setup.fit_on(&placement).ok();
        if let Some((problem, remedy)) = fit.as_ref().and_then(Fit::shortfall) {
            return Err(hinted(anyhow!("this profile does not fit: {problem}"), remedy))
                .hint("a server that is already running counts too; `ambient-engine status` lists them");
        }
        Ok(Self { setup, fit, placement, home: home.clone(), request, _cache_dir: cache_dir })
    }

    pub fn print_warnings(&self) {
        self.setup.findings(Severity::Warning).print();
    }

    pub fn server(&self) -> &Path {
        &self.setup.server.path
    }

    /// Sets `cache_disk` for the next start.
    pub fn keep_on_disk(&mut self, keeps: &str) -> Result<()> {
        self.setup = Setup::resolve(&self.home, &self.request.clone().forcing("cache_disk", keeps))?;
        Ok(())
    }

    pub fn is_on_cpu(&self) -> bool {
        self.placement == Placement::Cpu
    }

    pub fn runs_our_shaders(&self) -> bool {
        !self.is_on_cpu() && self.setup.build().is_some_and(|build| build.has_shaders())
    }

    pub fn start(&self) -> Result<Private> {
        let invocation = Invocation::for_running(&self.setup, self.placement.pin())?;
        let card = self.placement.pinned_card().and_then(card_now);
        let (mut process, log) = self.spawn(invocation.command())?;
        let (key, group) = (invocation.keys.first().cloned(), process.id());
        let has_ended = || process.await_ending(Duration::ZERO).is_some();
        match ready::try_out(&self.setup, &self.placement, key, group, has_ended) {
            Ok(ready) => Ok(Private { ready, process, log, card }),
            Err(error) => Err(explain(error, &mut process, &log)),
        }
    }

    /// Runs another program of the same build on the same card, and returns its last words.
    pub fn run_tool(&self, name: &str, arguments: &[OsString], disable: Option<&str>) -> Result<String> {
        let mut command = Command::new(self.server().with_file_name(name));
        command
            .args(arguments)
            .envs(self.setup.profile.server_variables())
            .envs(disable.map(|list| ("AMBIENT_DISABLE", list)));
        command.envs(self.placement.pin());
        let (mut process, log) = self.spawn(command)?;
        match process.await_ending(TOOL_WITHIN) {
            Some(status) if status.success() => Ok(last_words(&log)),
            Some(status) => bail!("{name} ended ({status}): {}", last_words(&log)),
            None => bail!("{name} did not end within {} s", TOOL_WITHIN.as_secs()),
        }
    }

    /// Builds have libraries of the same names, so each gets its own first.
    fn spawn(&self, mut command: Command) -> Result<(Process, File)> {
        let inherited = self.setup.profile.variable("LD_LIBRARY_PATH").unwrap_or_default();
        let others = std::env::split_paths(&inherited).filter(|dir| dir != Path::new(""));
        if let Ok(path) = std::env::join_paths(self.server().parent().map(Path::to_owned).into_iter().chain(others)) {
            command.env("LD_LIBRARY_PATH", path);
        }
        let log = tempfile::tempfile().context("creating a temporary log")?;
        command.stdout(log.try_clone()?).stderr(log.try_clone()?);
        Ok((Process::spawn(command)?, log))
    }
}

impl Private {
    /// How much fuller the card is than before the server started.
    pub fn device_mib(&self) -> Option<u64> {
        let before = self.card.as_ref()?;
        Some(before.free_bytes.saturating_sub(card_now(&before.uuid)?.free_bytes) / MIB)
    }

    /// Resident memory that no file backs.
    pub fn host_mib(&self) -> Option<u64> {
        let status = procfs::process::Process::new(self.process.id().cast_signed()).and_then(|it| it.status());
        Some(status.ok()?.rssanon? / 1024)
    }

    /// A failed request's error, or the server's death if that was the cause.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        explain(error, &mut self.process, &self.log)
    }
}

fn explain(error: anyhow::Error, process: &mut Process, log: &File) -> anyhow::Error {
    // A dying server closes its sockets a moment before it can be reaped.
    let Some(status) = process.await_ending(Duration::from_millis(300)) else { return error };
    anyhow!("the server ended ({status}): {}", last_words(log))
}

/// The first complaints, since a backtrace or a clean-up follows the cause; without any, the last line.
fn last_words(mut log: &File) -> String {
    const MARKS: [&str; 6] = [" E ", "error", "FAILED ", "what():", "GGML_ASSERT", "AMBIENT_DISABLE names"];
    let mut tail = Vec::new();
    let start = log.metadata().map_or(0, |file| file.len().saturating_sub(LOG_TAIL_BYTES));
    log.seek(SeekFrom::Start(start)).and_then(|_| log.read_to_end(&mut tail)).ok();
    let tail = String::from_utf8_lossy(&tail);
    let lines = || tail.lines().map(str::trim).filter(|line| !line.is_empty());
    let complaints: Vec<_> = lines().filter(|line| MARKS.iter().any(|mark| line.contains(mark))).take(3).collect();
    if complaints.is_empty() { lines().next_back().unwrap_or("no output").to_owned() } else { complaints.join(" | ") }
}
