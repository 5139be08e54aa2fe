//! A server's log. The server writes to a file, so no reader can hold it up, and the launcher echoes that file.

use crate::base::files;
use crate::base::home::Home;
use crate::base::progress::DIVERSION;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// A log that outgrows this moves to `.old`, and starts again.
const MAX_BYTES: u64 = 8 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// Beyond this many pieces, a reader that has stalled misses some.
const BACKLOG: usize = 1024;
const FLUSH_WITHIN: Duration = Duration::from_secs(2);

pub struct Logbook {
    file: File,
    /// Dropping it ends the echo.
    running: Option<Sender<()>>,
    echoing: Receiver<()>,
}

/// Reads a file as it grows, and from its start again when it has been emptied.
pub struct Follower(File);

pub fn dir(home: &Home) -> PathBuf {
    home.root().join("logs")
}

pub fn path(home: &Home, port: u16) -> PathBuf {
    dir(home).join(format!("{port}.log"))
}

impl Logbook {
    /// Until it is dropped, what we say goes through the log too, so that it keeps its place among the server's lines.
    pub fn open(path: PathBuf) -> Result<Self> {
        files::create_parent(&path)?;
        files::require_space(&path, 2 * MAX_BYTES, "the server's log")?;
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        let file = file.with_context(|| format!("opening {}", path.display()))?;
        let mut follower = Follower::open(&path)?;
        follower.0.seek(SeekFrom::End(0))?;

        let (running, ending) = mpsc::channel::<()>();
        let (pieces, backlog) = mpsc::sync_channel::<Vec<u8>>(BACKLOG);
        let (echo, echoing) = mpsc::channel::<()>();
        let log = file.try_clone()?;
        std::thread::spawn(move || {
            let mut is_running = true;
            while is_running {
                is_running = ending.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout);
                let is_full = log.metadata().is_ok_and(|log| log.len() > MAX_BYTES);
                if is_full {
                    fs::copy(&path, files::with_suffix(&path, ".old")).ok();
                }
                let news = follower.news().unwrap_or_default();
                if is_full {
                    log.set_len(0).and_then(|()| follower.0.rewind()).ok();
                }
                if !news.is_empty() {
                    pieces.try_send(news).ok();
                }
            }
        });
        std::thread::spawn(move || {
            let _echo = echo;
            backlog.iter().for_each(|piece| drop(io::stderr().write_all(&piece)));
        });
        divert(Some(file.try_clone()?));
        Ok(Self { file, running: Some(running), echoing })
    }

    /// For the server to write to.
    pub fn writer(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Adds a last line that is not echoed, because the caller prints it.
    pub fn close_with(self, line: &str) {
        let file = self.writer();
        drop(self);
        file.and_then(|mut file| writeln!(file, "{line}")).ok();
    }
}

impl Drop for Logbook {
    fn drop(&mut self) {
        divert(None);
        self.running = None;
        self.echoing.recv_timeout(FLUSH_WITHIN).ok();
    }
}

fn divert(log: Option<File>) {
    if let Ok(mut diversion) = DIVERSION.lock() {
        *diversion = log;
    }
}

impl Follower {
    pub fn open(path: &Path) -> Result<Self> {
        File::open(path).map(Self).with_context(|| format!("reading {}", path.display()))
    }

    /// What has been written since the last call.
    pub fn news(&mut self) -> io::Result<Vec<u8>> {
        if self.0.metadata()?.len() < self.0.stream_position()? {
            self.0.rewind()?;
        }
        let mut news = Vec::new();
        self.0.read_to_end(&mut news)?;
        Ok(news)
    }
}
