//! The server as a child process that cannot outlive us.

use crate::base::child;
use anyhow::{Context, Result};
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use wait_timeout::ChildExt;

const TICK: Duration = Duration::from_millis(50);
/// How long a server may take to leave before it is killed.
const GRACE: Duration = Duration::from_secs(5);

/// The signals that ask us to stop.
pub struct StopRequests(Signals);

impl StopRequests {
    pub fn listen() -> Result<Self> {
        let mut signals = vec![SIGINT, SIGTERM, SIGQUIT];
        // Under nohup, SIGHUP must stay ignored.
        if procfs::process::Process::myself()?.status()?.sigign & (1 << (SIGHUP - 1)) == 0 {
            signals.push(SIGHUP);
        }
        Ok(Self(Signals::new(signals)?))
    }

    /// Sleeps for `duration`, or until a signal comes, which it returns.
    pub fn wait(&mut self, duration: Duration) -> Option<i32> {
        let deadline = Instant::now() + duration;
        loop {
            let signal = self.0.pending().next();
            if signal.is_some() || Instant::now() >= deadline {
                return signal;
            }
            std::thread::sleep(TICK);
        }
    }
}

/// Why watching ended before its work did.
pub enum Interruption {
    Asked,
    Exited(ExitStatus),
}

pub struct Process {
    child: Child,
    is_gone: Arc<AtomicBool>,
}

impl Process {
    /// Call it from the main thread: the kernel kills the child when the spawning thread ends.
    pub fn spawn(mut command: Command) -> Result<Self> {
        // In a group of its own it gets Ctrl-C once, from us; a second would make it skip its clean-up.
        command.stdin(Stdio::null()).process_group(0).env_remove("NOTIFY_SOCKET");
        let child = child::tie(&mut command, Signal::KILL).spawn();
        let child = child.with_context(|| format!("starting {}", command.get_program().display()))?;
        Ok(Self { child, is_gone: Arc::default() })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, if it does so in time.
    pub fn await_ending(&mut self, within: Duration) -> Option<ExitStatus> {
        self.child.wait_timeout(within).ok().flatten()
    }

    /// Runs `work` on a thread while minding signals and the child. Its argument says when to give up.
    pub fn watch<T: Send + 'static>(
        &mut self,
        stop_requests: &mut StopRequests,
        work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
    ) -> Result<T, Interruption> {
        let is_gone = Arc::clone(&self.is_gone);
        let worker = std::thread::spawn(move || work(&|| is_gone.load(Ordering::Relaxed)));
        loop {
            let is_finished = worker.is_finished();
            if let Some(signal) = stop_requests.wait(TICK) {
                self.stop(if signal == SIGINT { Signal::INT } else { Signal::TERM });
                return Err(Interruption::Asked);
            }
            if let Ok(Some(status)) = self.child.try_wait() {
                return Err(Interruption::Exited(status));
            }
            if is_finished {
                return Ok(worker.join().expect("the watcher does not panic"));
            }
        }
    }

    fn stop(&mut self, signal: Signal) {
        if self.is_gone.swap(true, Ordering::Relaxed) {
            return;
        }
        let group = self.id();
        let send = |signal| child::signal_group(group, signal).ok();
        send(signal);
        send(Signal::CONT);
        self.await_ending(GRACE);
        send(Signal::KILL);
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(Signal::TERM);
    }
}
