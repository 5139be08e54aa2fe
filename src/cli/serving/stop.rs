use crate::base::child;
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register::{self, Claim};
use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Signal;
use std::process::ExitCode;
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

pub fn run(args: Args) -> Result<ExitCode> {
    let mut claims = Claim::list(&Home::from_env()?);
    claims.retain(|claim| args.port.is_none_or(|port| port == claim.port));
    if args.port.is_none() && !args.all {
        require_one(&claims).hint("or pass --all")?;
    }
    if claims.is_empty() {
        say!("No server is running{}", args.port.map(|port| format!(" on port {port}")).unwrap_or_default());
    }
    for claim in claims {
        let Claim { pid, port, .. } = claim;
        let signalled = child::signal(pid, Signal::TERM).and_then(|()| child::signal(pid, Signal::CONT));
        if claim.stands() {
            signalled.with_context(|| format!("stopping process {pid}")).hint("run this as the user who started it")?;
        }
        let deadline = Instant::now() + STOP_WITHIN;
        while claim.stands() {
            ensure!(Instant::now() < deadline, "process {pid} has not ended within {} s", STOP_WITHIN.as_secs());
            std::thread::sleep(register::LOOK_EVERY);
        }
        say!("Stopped the server on port {port}");
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn require_one(claims: &[Claim]) -> Result<()> {
    if claims.len() <= 1 {
        return Ok(());
    }
    let ports: Vec<_> = claims.iter().map(|claim| claim.port.to_string()).collect();
    Err(hinted(anyhow!("servers are running on ports {}", ports.join(", ")), "choose one with --port"))
}
