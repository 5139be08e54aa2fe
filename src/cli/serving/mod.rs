//! Commands that describe, start and watch a server.

mod synth;

use anyhow::Result;
use clap::Subcommand;
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Write a seeded stand-in model and its drafter, for tests and benchmarks
    Synth(synth::Args),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Synth(args) => synth::run(args),
        }
    }
}
