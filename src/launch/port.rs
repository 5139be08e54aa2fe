//! Who listens on a port. With port reuse two servers can both bind, and the wrong one answers.

use crate::hint::{Hint, hinted};
use anyhow::{Context, Result, anyhow};
use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

/// The `st` column of `/proc/net/tcp` for a listening socket.
const LISTENING: &str = "0A";

pub fn require_free(host: &str, port: u16) -> Result<()> {
    match TcpListener::bind((host, port)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            let holder = listeners(port).first().map_or("another user's process".to_owned(), |&pid| describe(pid));
            Err(hinted(anyhow!("port {port} on {host} is in use by {holder}"), "stop it, or choose another --port"))
        }
        bound => bound
            .map(drop)
            .with_context(|| format!("cannot listen on {host}, port {port}"))
            .hint("`host` must be an address of this machine, and a port below 1024 needs root"),
    }
}

/// Fails if the port has listeners that we can see, and none of them is in this process group.
pub(super) fn require_held_by(port: u16, group: u32) -> Result<()> {
    let holders = listeners(port);
    // SAFETY: getpgid takes and returns plain numbers.
    let is_ours = |&pid: &u32| unsafe { libc::getpgid(pid.cast_signed()) } == group.cast_signed();
    match holders.first() {
        Some(&pid) if !holders.iter().any(is_ours) => {
            let error = anyhow!("{} answers on port {port}, not the server that was just started", describe(pid));
            Err(hinted(error, "stop it, or choose another --port"))
        }
        _ => Ok(()),
    }
}

fn describe(pid: u32) -> String {
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    format!("{} (pid {pid})", name.trim().escape_debug())
}

/// The processes, of those this user may look into, that listen on `port`.
fn listeners(port: u16) -> Vec<u32> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| fs::read_to_string(path).unwrap_or_default()).concat();
    let local_port = format!(":{port:04X}");
    let socket = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&local_port) => {
            Some(format!("socket:[{inode}]"))
        }
        _ => None,
    };
    let sockets: Vec<_> = tables.lines().filter_map(socket).collect();
    let entries = |dir: String| fs::read_dir(dir).into_iter().flatten().flatten();
    let holds_one = |pid: &u32| {
        let mut targets = entries(format!("/proc/{pid}/fd")).filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.any(|target| sockets.iter().any(|socket| target.as_os_str() == socket.as_str()))
    };
    entries("/proc".to_owned()).filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(holds_one).collect()
}
