//! Commands that measure builds and choose among them.

mod bench;
mod gate;
mod tune;
mod update;

use super::output::{emit, emit_json};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::store::Store;
use crate::prove::report::{Destination, Document};
use crate::prove::workload::Scale;
use anyhow::{Result, ensure};
use clap::Subcommand;
use serde::Serialize;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Subcommand)]
pub enum Command {
    /// Measure a build, a pair of builds or a running endpoint
    Bench(Box<bench::Args>),
    /// Prove the builds on this card and model, and promote the fastest that passes. Exits with 1 if none does
    Gate(Box<gate::Args>),
    /// Find this card's best draft length, draft vocabulary, micro-batch and cache type, and store them as a profile
    Tune(Box<tune::Args>),
    /// Return to the build that was promoted before the present one
    Rollback {
        /// Print the build as JSON
        #[arg(long)]
        json: bool,
    },
    /// Build and gate a newer llama.cpp commit. The serving build stays unless the new one passes
    Update(Box<update::Args>),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let home = Home::from_env()?;
        match self {
            Self::Bench(args) => args.run(&home)?,
            Self::Gate(args) => return args.run(&home),
            Self::Tune(args) => args.run(&home)?,
            Self::Update(args) => return args.run(&home),
            Self::Rollback { json } => {
                let build = Store::new(&home).roll_back()?;
                if json { emit_json(&build) } else { emit(&build.manifest.id) }?;
                say!("Rolled back. A running server changes build when `launch` is started again");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// What every measuring command takes.
#[derive(clap::Args)]
struct Measuring {
    /// Scale ambient's prompts to a context of this many tokens; `gate` compares none longer [default: 32768 if a slot holds it; 2048 on the CPU]
    #[arg(long, value_name = "TOKENS", value_parser = parse_size)]
    size: Option<u64>,
    /// Where to write the JSON and HTML reports [default: reports/ in the home]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure even while a server from this home uses the same card, and slow it
    #[arg(long)]
    beside_server: bool,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
}

fn parse_size(text: &str) -> Result<u64> {
    let (size, range) = (crate::base::size::tokens(text)?, Scale::SMALLEST..=Scale::FULL);
    ensure!(range.contains(&size), "{size} is not in {range:?}");
    Ok(size)
}

impl Measuring {
    fn destination(&self, home: &Home, command: &str) -> Result<Destination> {
        Destination::new(home, self.out.as_deref(), command)
    }

    fn publish(&self, destination: &Destination, data: &impl Serialize, document: &Document) -> Result<()> {
        if self.json { emit_json(data) } else { emit(&document.text()) }?;
        destination.save(data, document)
    }
}
