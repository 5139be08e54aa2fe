//! The commands that get a machine ready to serve.

mod build;
mod patch;

use anyhow::Result;
use clap::Subcommand;
use serde::Serialize;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Fetch llama.cpp, lay the engine over it, compile it and add it to the store.
    Build(build::Args),
    /// Put the engine on a llama.cpp tree of your own.
    #[command(subcommand)]
    Patch(patch::Command),
    /// Fetch a pinned llama.cpp tree, unmodified, and print its directory.
    FetchSource(patch::Upstream),
    #[command(name = crate::build::compile::SUBCOMMAND, hide = true)]
    RunCmake { job: String },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Build(args) => args.run()?,
            Self::Patch(command) => command.run()?,
            Self::FetchSource(upstream) => upstream.fetch()?,
            Self::RunCmake { job } => crate::build::compile::run_as_child(&job)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_json(report: &impl Serialize) -> Result<()> {
    print_line(serde_json::to_string_pretty(report)?)
}

/// Unlike `println!`, this reports a closed pipe as an error.
fn print_line(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}
