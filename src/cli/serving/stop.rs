use crate::base::child;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register::{self, Entry};
use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use std::time::{Duration, Instant};

const STOP_WITHIN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The server on this port [default: the only one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Every server
    #[arg(long, conflicts_with = "port")]
    all: bool,
}

pub fn run(args: Args) -> Result<()> {
    let home = Home::from_env()?;
    let entries = match args.all {
        true => register::entries(&home),
        false => Vec::from_iter(register::only(&home, args.port).hint("or pass --all")?),
    };
    if entries.is_empty() {
        say!("No server is running{}", args.port.map(|port| format!(" on port {port}")).unwrap_or_default());
    }
    for entry in entries {
        let Entry { pid, port, .. } = entry;
        let signalled = child::signal(pid, Signal::TERM).and_then(|()| child::signal(pid, Signal::CONT));
        if entry.stands() {
            signalled.with_context(|| format!("stopping process {pid}")).hint("run this as the user who started it")?;
        }
        let deadline = Instant::now() + STOP_WITHIN;
        while entry.stands() {
            ensure!(Instant::now() < deadline, "process {pid} has not ended within {} s", STOP_WITHIN.as_secs());
            std::thread::sleep(register::LOOK_EVERY);
        }
        say!("Stopped the server on port {port}");
    }
    Ok(())
}
