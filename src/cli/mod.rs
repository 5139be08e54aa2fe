//! The command line. Only this module sees clap.

mod address;
mod output;
mod preparing;
mod proving;
mod selection;
mod serving;

use crate::progress::say;
use crate::{files, hint};
use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// Serve Ternary-Bonsai-2-27B on one RTX 3090 or 4090 as an OpenAI-compatible endpoint.
#[derive(Parser)]
#[command(name = "ambient-engine", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Preparing(preparing::Command),
    #[command(flatten)]
    Serving(serving::Command),
    #[command(flatten)]
    Proving(proving::Command),
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Preparing(command) => command.run(),
        Command::Serving(command) => command.run(),
        Command::Proving(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        let error = if files::is_disk_full(&error) { hint::hinted(error, files::DISK_FULL_HINT) } else { error };
        say!("{}", hint::render(&error));
        ExitCode::FAILURE
    })
}
