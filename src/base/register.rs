//! Which processes are endpoints, from their first moment and through restarts, so that other commands keep off.

use super::files::{self, Lock};
use super::home::Home;
use super::host;
use super::progress::say;
use crate::serve::running::Running;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const FORMAT: u32 = 1;
/// A measuring command looks for claims this often.
pub const LOOK_EVERY: Duration = Duration::from_millis(100);
const YIELD_WITHIN: Duration = Duration::from_secs(3);
/// The driver frees a killed server's memory a moment after its end.
const RELEASE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// The launcher, or the drop-in, which becomes its server.
    pub pid: u32,
    /// When that process started, which tells it from a later one with its number.
    started: u64,
    pub port: u16,
    /// `None` on the CPU, and where the server chooses.
    pub card: Option<String>,
}

/// Withdraws the claim when dropped.
pub struct Stake(PathBuf);

impl Claim {
    /// The living ones, by port.
    pub fn list(home: &Home) -> Vec<Self> {
        let mut claims = Vec::new();
        for path in files::entries(&dir(home)).unwrap_or_default() {
            match files::read_record::<Self>(&path, FORMAT) {
                Ok(claim) if claim.stands() => claims.push(claim),
                Ok(_) => drop(files::remove_file(&path)),
                Err(_) => {}
            }
        }
        // A launcher of the first release leaves only the note of its server.
        for claim in Running::list(home).unwrap_or_default().iter().filter_map(Self::of_parent) {
            if claims.iter().all(|other| other.pid != claim.pid) {
                claims.push(claim);
            }
        }
        claims.sort_by_key(|claim| claim.port);
        claims
    }

    /// Claims the card for this process, and gives a command that is measuring there the time to leave.
    pub fn stake(home: &Home, port: u16, card: Option<String>) -> Stake {
        let pid = std::process::id();
        let (path, started) = (dir(home).join(format!("{pid}.json")), host::living(pid).map_or(0, |it| it.starttime));
        if let Err(error) = files::write_record(&path, FORMAT, &Self { pid, started, port, card }) {
            say!("warning: `stop`, `gate` and `update` will not know of this server: {error:#}");
        }
        let is_measuring = || Lock::try_acquire(&home.measuring_lock()).is_ok_and(|lock| lock.is_none());
        if is_measuring() {
            let deadline = Instant::now() + YIELD_WITHIN;
            while is_measuring() && Instant::now() < deadline {
                std::thread::sleep(LOOK_EVERY);
            }
            std::thread::sleep(RELEASE_WITHIN);
        }
        Stake(path)
    }

    pub fn stands(&self) -> bool {
        host::living(self.pid).is_some_and(|process| process.starttime == self.started)
    }

    /// Only work on another card leaves it alone.
    pub fn is_disturbed_by(&self, card: Option<&str>) -> bool {
        self.card.as_deref().zip(card).is_none_or(|(ours, theirs)| ours == theirs)
    }

    fn of_parent(note: &Running) -> Option<Self> {
        let launcher = host::living(host::living(note.pid)?.ppid.cast_unsigned())?;
        let port = note.url.rsplit(':').next()?.parse().ok()?;
        let claim = Self { pid: launcher.pid.cast_unsigned(), started: launcher.starttime, port, card: None };
        // A note that outlived its server may name any process.
        launcher.comm.starts_with("ambient-engine").then_some(claim)
    }
}

impl Drop for Stake {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}

fn dir(home: &Home) -> PathBuf {
    home.root().join("claims")
}
