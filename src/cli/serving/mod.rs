//! Commands that describe, start and watch a server.

mod chat;
mod client_env;
mod inspect;
mod launch;
mod logs;
mod plan;
mod profile;
mod router;
mod service;
mod status;
mod status_of_drafts;
mod stop;
mod synth;

use super::output::{emit, emit_json, exit_code};
use super::selection;
use anyhow::Result;
use clap::Subcommand;
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Check a profile, run llama-server with it, and say when it is ready
    Launch(launch::Args),
    /// Stop a server that was started from this home
    Stop(stop::Args),
    /// Print a server's log
    Logs(logs::Args),
    /// Show the device and host memory that a profile needs, and whether it fits
    Plan(plan::Args),
    /// Say what a GGUF file is and which builds can run it, from its header alone
    Inspect(inspect::Args),
    /// List the profiles or their keys, or print any profile as TOML
    Profile(profile::Args),
    /// Show the active build, the weights, and the live server's profile, speed and slowest requests
    Status(status::Args),
    /// Talk to the running server in the terminal, one message a line
    Chat(chat::Args),
    /// Write a systemd unit that keeps a supervised server running
    Service(service::Args),
    /// Print an HAProxy configuration that keeps each conversation on one of several servers
    Router(router::Args),
    /// Print the running server's settings for ambient's cere.env, a library or a coding agent
    ClientEnv(client_env::Args),
    /// Write a seeded stand-in model and its drafter, for tests and benchmarks
    Synth(synth::Args),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Launch(args) => return launch::run(args),
            Self::Stop(args) => stop::run(args)?,
            Self::Logs(args) => logs::run(args)?,
            Self::Router(args) => router::run(args)?,
            Self::Plan(args) => return plan::run(args),
            Self::Inspect(args) => return inspect::run(args),
            Self::Profile(args) => profile::run(args)?,
            Self::Status(args) => status::run(args)?,
            Self::Chat(args) => chat::run(args)?,
            Self::Service(args) => service::run(args)?,
            Self::ClientEnv(args) => client_env::run(args)?,
            Self::Synth(args) => synth::run(args)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
