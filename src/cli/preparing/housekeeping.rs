use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::store::prune::{self, Policy};
use crate::cli::output::{emit, emit_json};
use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use indicatif::HumanBytes;

#[derive(clap::Args)]
pub struct Prune {
    /// How many of the newest builds to keep. The active build and the one promoted before it always stay.
    #[arg(long, value_name = "N", default_value_t = 3)]
    keep: usize,
    /// Also remove the sources and object files of the builds that stay.
    #[arg(long)]
    objects: bool,
    /// List what would be removed, and remove nothing.
    #[arg(long)]
    dry_run: bool,
    /// Print each path and its size as JSON.
    #[arg(long)]
    json: bool,
}

impl Prune {
    pub fn run(self) -> Result<()> {
        let Self { keep, objects, dry_run, json } = self;
        let removed = prune::prune(&Home::from_env()?, &Policy { keep, objects, dry_run })?;
        if json {
            emit_json(&removed)?;
        } else {
            removed.iter().try_for_each(|entry| emit(&entry.path.to_string_lossy()))?;
        }
        let total = HumanBytes(removed.iter().map(|entry| entry.bytes).sum());
        say!("{} {total}", if dry_run { "Would free" } else { "Freed" });
        Ok(())
    }
}

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::cli::Cli::command(), "ambient-engine", &mut script);
    emit(&String::from_utf8(script)?)
}
