//! The command line. Only this module parses arguments.

mod address;
mod changeover;
mod output;
mod preparing;
mod proving;
mod selection;
mod serving;

use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::{files, hint};
use crate::serve::drop_in;
use anyhow::{Result, anyhow};
use clap::Parser;
use std::ffi::OsString;
use std::process::ExitCode;

/// Serve Ternary-Bonsai-2-27B on one RTX 3090 or 4090 as an OpenAI-compatible endpoint.
#[derive(Parser)]
#[command(name = "ambient-engine", version)]
enum Cli {
    #[command(flatten)]
    Preparing(preparing::Command),
    #[command(flatten)]
    Serving(serving::Command),
    #[command(flatten)]
    Proving(proving::Command),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse() {
        Cli::Preparing(command) => command.run(),
        Cli::Serving(command) => command.run(),
        Cli::Proving(command) => command.run(),
    };
    outcome.unwrap_or_else(fail)
}

/// `ambient-llama-server`, which returns only if it cannot become the server.
pub fn drop_in_main() -> ExitCode {
    let text = |argument: OsString| argument.into_string().map_err(|raw| anyhow!("{raw:?} is not UTF-8"));
    let arguments: Result<Vec<_>> = std::env::args_os().skip(1).map(text).collect();
    let Err(error) = arguments.and_then(|arguments| drop_in::exec(&Home::from_env()?, arguments));
    fail(error)
}

fn fail(error: anyhow::Error) -> ExitCode {
    let error = if files::is_disk_full(&error) { hint::hinted(error, files::DISK_FULL_HINT) } else { error };
    say!("{}", hint::render(&error));
    ExitCode::FAILURE
}
