//! The register of running servers. An entry stands from a launch's first moment and through its restarts.

use super::child;
use super::files::{self, Lock};
use super::hint::{Hint, hinted};
use super::home::Home;
use super::host;
use super::progress::say;
use anyhow::{Context, Result, anyhow, ensure};
use procfs::process::Process;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const FORMAT: u32 = 1;
/// A measuring command looks at the register this often.
pub const LOOK_EVERY: Duration = Duration::from_millis(100);
const STOP_WITHIN: Duration = Duration::from_secs(30);
const YIELD_WITHIN: Duration = Duration::from_secs(3);
/// The driver frees a killed server's memory a moment after its end.
const RELEASE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The launcher, or the drop-in, which becomes its server.
    pub pid: u32,
    /// When that process started, which tells it from a later one with its number.
    started: u64,
    pub port: u16,
    /// `None` on the CPU, and where the server chooses.
    pub card: Option<String>,
    /// `None` until a launched server is ready.
    serving: Option<Serving>,
}

/// A server that has answered. It holds no key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Serving {
    pub url: String,
    pub pid: u32,
    pub server: PathBuf,
    pub model: PathBuf,
    pub api_key_file: Option<PathBuf>,
    pub restarts: u32,
    /// `None` in an older release's entry.
    pub profile: Option<String>,
    /// The drafter, projector and adapter that it loaded.
    #[serde(default)]
    pub further_files: Vec<PathBuf>,
}

/// This process's entry, which is struck off when this is dropped.
pub struct Registration {
    path: PathBuf,
    entry: Entry,
}

/// The entries whose processes live, by port.
pub fn entries(home: &Home) -> Vec<Entry> {
    let mut entries = Vec::new();
    for path in files::entries(&home.register()).unwrap_or_default() {
        match files::read_record::<Entry>(&path, FORMAT) {
            Ok(entry) if entry.stands() => entries.push(entry),
            Ok(_) => drop(files::remove_file(&path)),
            Err(_) => {}
        }
    }
    entries.sort_by_key(|entry| entry.port);
    entries
}

/// The entry with this port, or without one the only entry.
pub fn only(home: &Home, port: Option<u16>) -> Result<Option<Entry>> {
    let mut entries = entries(home);
    entries.retain(|entry| port.is_none_or(|port| port == entry.port));
    if entries.len() > 1 {
        let ports: Vec<_> = entries.iter().map(|entry| entry.port.to_string()).collect();
        return Err(hinted(anyhow!("servers are running on ports {}", ports.join(", ")), "choose one with --port"));
    }
    Ok(entries.pop())
}

/// Claims the card for this process, and gives a command that is measuring there the time to leave.
pub fn enter(home: &Home, port: u16, card: Option<String>) -> Registration {
    let pid = std::process::id();
    let entry = Entry { pid, started: host::living(pid).map_or(0, |it| it.starttime), port, card, serving: None };
    let registration = Registration { path: home.register().join(format!("launcher-{pid}.json")), entry };
    registration.note(None);
    let is_measuring = || Lock::try_acquire(&home.measuring_lock()).is_ok_and(|lock| lock.is_none());
    if is_measuring() {
        let deadline = Instant::now() + YIELD_WITHIN;
        while is_measuring() && Instant::now() < deadline {
            std::thread::sleep(LOOK_EVERY);
        }
        std::thread::sleep(RELEASE_WITHIN);
    }
    registration
}

impl Entry {
    pub fn stands(&self) -> bool {
        host::living(self.pid).is_some_and(|process| process.starttime == self.started)
    }

    /// `None` also while a server that died is started again.
    pub fn serving(&self) -> Option<Serving> {
        self.serving.clone().filter(|serving| host::living(serving.pid).is_some())
    }

    /// Whether systemd started it, and waits to hear from it.
    pub fn is_service(&self) -> bool {
        let variables = Process::new(self.pid.cast_signed()).and_then(|process| process.environ());
        variables.is_ok_and(|variables| variables.contains_key(OsStr::new("NOTIFY_SOCKET")))
    }

    /// Ends the launcher and its server, and waits for them.
    pub fn stop(&self) -> Result<()> {
        let pid = self.pid;
        if !self.stands() {
            return Ok(());
        }
        let signalled = child::signal(pid, Signal::TERM).and_then(|()| child::signal(pid, Signal::CONT));
        if self.stands() {
            signalled.with_context(|| format!("stopping process {pid}")).hint("run this as the user who started it")?;
        }
        let deadline = Instant::now() + STOP_WITHIN;
        while self.stands() {
            ensure!(Instant::now() < deadline, "process {pid} has not ended within {} s", STOP_WITHIN.as_secs());
            std::thread::sleep(LOOK_EVERY);
        }
        Ok(())
    }

    /// Only work on another card leaves it alone.
    pub fn is_disturbed_by(&self, card: Option<&str>) -> bool {
        self.card.as_deref().zip(card).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl Registration {
    pub fn note(&self, serving: Option<Serving>) {
        if let Err(error) = files::write_record(&self.path, FORMAT, &Entry { serving, ..self.entry.clone() }) {
            say!("warning: `status`, `stop` and `gate` will not know of this server: {error:#}");
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}
