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
    #[command(flatten)]
    policy: Policy,
    /// Print each path and its size as JSON.
    #[arg(long)]
    json: bool,
}

impl Prune {
    pub fn run(self) -> Result<()> {
        let home = Home::from_env()?;
        let removed = prune::prune(&home, &self.policy)?;
        if self.json {
            emit_json(&removed)?;
        } else {
            removed.iter().try_for_each(|entry| emit(&entry.path.to_string_lossy()))?;
        }
        let total = HumanBytes(removed.iter().map(|entry| entry.bytes).sum());
        say!("{} {total}", if self.policy.dry_run { "Would free" } else { "Freed" });
        if self.policy.all && !self.policy.dry_run && home.root().exists() {
            say!("{} stays, with any profiles and whatever is not ambient-engine's", home.root().display());
        }
        Ok(())
    }
}

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::cli::Cli::command(), "ambient-engine", &mut script);
    emit(&String::from_utf8(script)?)
}
