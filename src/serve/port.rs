//! Who listens on a port. With port reuse two servers can both bind, and the wrong one answers.

use crate::base::hint::{Hint, hinted};
use crate::base::host;
use anyhow::{Context, Result, anyhow};
use procfs::net::{self, TcpState};
use procfs::process::{FDTarget, Process, Stat};
use std::io::ErrorKind;
use std::net::TcpListener;

pub fn require_free(host: &str, port: u16) -> Result<()> {
    match TcpListener::bind((host, port)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            let holder = listeners(port).first().map_or("another user's process".to_owned(), describe);
            Err(hinted(anyhow!("port {port} on {host} is in use by {holder}"), "stop it, or choose another --port"))
        }
        bound => bound
            .map(drop)
            .with_context(|| format!("cannot listen on {host}, port {port}"))
            .hint("`host` must be an address of this machine, and a port below 1024 needs root"),
    }
}

/// Fails if the port has listeners that we can see, and none of them is in this process group.
pub fn require_held_by(port: u16, group: u32) -> Result<()> {
    let holders = listeners(port);
    match holders.first() {
        Some(other) if !holders.iter().any(|holder| holder.pgrp == group.cast_signed()) => {
            let error = anyhow!("{} answers on port {port}, not the server that was just started", describe(other));
            Err(hinted(error, "stop it, or choose another --port"))
        }
        _ => Ok(()),
    }
}

fn describe(process: &Stat) -> String {
    format!("{} (pid {})", process.comm.escape_debug(), process.pid)
}

/// The processes, of those this user may look into, that listen on `port`.
fn listeners(port: u16) -> Vec<Stat> {
    let sockets = [net::tcp(), net::tcp6()].into_iter().flatten().flatten();
    let listening = sockets.filter(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port);
    let inodes: Vec<_> = listening.map(|socket| socket.inode).collect();
    let holds_one = |process: &Process| {
        let mut files = process.fd().into_iter().flatten().flatten();
        files.any(|file| matches!(file.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
    };
    host::processes().filter(holds_one).filter_map(|process| process.stat().ok()).collect()
}
