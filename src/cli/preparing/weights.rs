use crate::cli::output::{emit, emit_json};
use crate::home::Home;
use crate::profile;
use crate::weights::{self, Source};
use anyhow::Result;
use serde::Serialize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A built-in profile's name, or a profile file.
    #[arg(long, value_name = "P", default_value = profile::DEFAULT)]
    profile: String,
    /// Put the files here, or find them here. [default: weights/ in the home]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Print each file's path and pin as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Fetched<'a> {
    path: PathBuf,
    #[serde(flatten)]
    source: &'a Source,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (home, profile) = (Home::from_env()?, profile::load(&self.profile)?);
        let sources = profile.sources();
        if sources.is_empty() {
            eprintln!("The profile {} pins no weights, so there is nothing to fetch", self.profile);
        }
        weights::fetch(&home, &sources, self.dir.as_deref())?;
        let located = sources.into_iter().map(|source| Ok(Fetched { path: weights::locate(&home, source)?, source }));
        let fetched = located.collect::<Result<Vec<_>>>()?;
        if self.json {
            emit_json(&fetched)
        } else {
            fetched.iter().try_for_each(|file| emit(&file.path.to_string_lossy()))
        }
    }
}
