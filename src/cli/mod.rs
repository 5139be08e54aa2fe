//! The command line. Only this module sees clap.

mod preparing;
mod serving;

use crate::hint;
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
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Preparing(command) => command.run(),
        Command::Serving(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{}", hint::render(&error));
        ExitCode::FAILURE
    })
}
