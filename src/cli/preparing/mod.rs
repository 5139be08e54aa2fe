//! The commands that get a machine ready to serve.

pub mod build;
mod doctor;
mod housekeeping;
mod patch;
mod travel;
mod up;
mod weights;

use anyhow::Result;
use clap::Subcommand;
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Do whatever is missing of toolchain, build and weights, then launch.
    #[command(visible_alias = "serve")]
    Up(Box<up::Args>),
    /// Fetch llama.cpp, lay the engine over it, compile it and add it to the store.
    Build(build::Args),
    /// Download and verify the model files that a profile pins, or any GGUF model on the hub by name.
    FetchWeights(weights::Args),
    /// Check the cards, driver, compilers, disk, memory, port, weights and builds. Exits with 1 on an error.
    Doctor(doctor::Args),
    /// Put the engine on a llama.cpp tree of your own.
    #[command(subcommand)]
    Patch(patch::Command),
    /// Fetch a pinned llama.cpp tree, unmodified, and print its directory.
    FetchSource(patch::Upstream),
    /// Pack a build as one checksummed archive, for another machine.
    Export(travel::Export),
    /// Add an exported build to the store, if it suits this machine's card, driver and processor.
    Import(travel::Import),
    /// Remove old builds and their object files, or with --all whatever ambient-engine has stored.
    Prune(housekeeping::Prune),
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
    #[command(name = crate::build::compile::cmake::SUBCOMMAND, hide = true)]
    RunCmake { job: String },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Up(args) => return args.run(),
            Self::Doctor(args) => return args.run(),
            Self::FetchWeights(args) => args.run()?,
            Self::Build(args) => args.run()?,
            Self::Patch(command) => command.run()?,
            Self::FetchSource(upstream) => upstream.fetch()?,
            Self::Export(args) => args.run()?,
            Self::Import(args) => args.run()?,
            Self::Prune(args) => args.run()?,
            Self::Completions { shell } => housekeeping::completions(shell)?,
            Self::RunCmake { job } => crate::build::compile::cmake::run_as_child(&job)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
