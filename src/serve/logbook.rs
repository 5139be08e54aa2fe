//! A server's log: a file that is rotated, and an echo of it. Neither a disk nor a reader can hold the server up.

use crate::base::files;
use crate::base::home::Home;
use crate::base::progress::DIVERSION;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// A log that outgrows this gets the suffix `.1`, and starts again.
const MAX_BYTES: u64 = 8 << 20;
/// While the launcher is suspended, the server loses the lines that do not fit in this.
const PIPE_BYTES: usize = 1 << 20;
/// Beyond this many pieces, a reader that has stalled misses some.
const BACKLOG: usize = 1024;
const FLUSH_WITHIN: Duration = Duration::from_secs(2);

pub struct Logbook {
    /// For the server to write to.
    pub pipe: PipeWriter,
    path: PathBuf,
    echoing: Receiver<()>,
}

/// Reads a log as it grows, and goes on with the new one when it is rotated.
pub struct Follower(PathBuf, File);

pub fn dir(home: &Home) -> PathBuf {
    home.root().join("logs")
}

pub fn path(home: &Home, port: u16) -> PathBuf {
    dir(home).join(format!("{port}.log"))
}

impl Logbook {
    /// Until it is closed, what we say goes through the log too, so that it keeps its place among the server's lines.
    pub fn open(path: PathBuf) -> Result<Self> {
        files::create_parent(&path)?;
        files::require_space(&path, 2 * MAX_BYTES, "the server's log")?;
        let privately = File::options().append(true).create(true).mode(0o600).clone();
        let mut file = privately.open(&path).with_context(|| format!("opening {}", path.display()))?;
        let (current, older) = (path.clone(), files::with_suffix(&path, ".1"));

        let (mut lines, pipe) = io::pipe()?;
        rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES).ok();
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let (pieces, backlog) = mpsc::sync_channel::<Vec<u8>>(BACKLOG);
        let (echo, echoing) = mpsc::channel();
        std::thread::spawn(move || {
            let mut piece = [0; 1 << 16];
            while let Ok(length @ 1..) = lines.read(&mut piece) {
                if file.metadata().is_ok_and(|log| log.len() > MAX_BYTES) {
                    fs::rename(&current, &older).ok();
                    file = privately.open(&current).unwrap_or(file);
                }
                file.write_all(&piece[..length]).ok();
                pieces.try_send(piece[..length].to_vec()).ok();
            }
        });
        std::thread::spawn(move || {
            backlog.iter().for_each(|piece| drop(io::stderr().write_all(&piece)));
            echo.send(())
        });
        divert(Some(pipe.try_clone()?));
        Ok(Self { pipe, path, echoing })
    }

    /// A last line is not echoed, because the caller prints it.
    pub fn close(self, last_line: Option<String>) {
        divert(None);
        drop(self.pipe);
        self.echoing.recv_timeout(FLUSH_WITHIN).ok();
        last_line.and_then(|line| writeln!(File::options().append(true).open(self.path).ok()?, "{line}").ok());
    }
}

fn divert(log: Option<PipeWriter>) {
    if let Ok(mut diversion) = DIVERSION.lock() {
        *diversion = log;
    }
}

impl Follower {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(path.to_owned(), File::open(path).with_context(|| format!("reading {}", path.display()))?))
    }

    /// What has been written since the last call.
    pub fn news(&mut self) -> io::Result<Vec<u8>> {
        let (latest, mut news) = (File::open(&self.0), Vec::new());
        self.1.read_to_end(&mut news)?;
        if let Ok(latest) = latest
            && latest.metadata()?.ino() != self.1.metadata()?.ino()
        {
            self.1 = latest;
        }
        Ok(news)
    }
}
