use crate::base::home::Home;
use crate::base::progress::say;
use crate::cli::output::{emit, emit_json};
use crate::model::weights::{self, Named, Source};
use crate::setup::profile::{self, Pinned};
use anyhow::Result;
use serde::Serialize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A repository on the hub, as organisation/name. Its file is pinned in a new profile.
    #[arg(requires = "file", conflicts_with = "profile")]
    repo: Option<String>,
    /// The GGUF model's path in that repository.
    file: Option<String>,
    /// The branch, tag or commit of that repository.
    #[arg(long, requires = "repo", default_value = "main")]
    revision: String,
    /// The new profile's name. [default: the file's, in lower case]
    #[arg(long, requires = "repo")]
    name: Option<String>,
    /// A built-in profile's name, or a profile file.
    #[arg(long, value_name = "P", default_value = profile::DEFAULT, conflicts_with_all = ["name", "revision"])]
    profile: String,
    /// Put the files here, or find them here. [default: weights/ in the home]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Print each file's path and pin as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Fetched {
    path: PathBuf,
    #[serde(flatten)]
    source: Source,
    /// The profile that was saved for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let home = Home::from_env()?;
        let fetched = match self.repo.as_ref().zip(self.file.as_ref()) {
            Some((repo, file)) => vec![self.by_name(&home, &Named::new(repo, &self.revision, file)?)?],
            None => self.by_profile(&home)?,
        };
        if self.json {
            emit_json(&fetched)
        } else {
            fetched.iter().try_for_each(|file| emit(&file.path.to_string_lossy()))
        }
    }

    fn by_profile(&self, home: &Home) -> Result<Vec<Fetched>> {
        let profile = profile::load(&self.profile)?;
        let sources = profile.sources();
        if sources.is_empty() {
            say!("The profile {} pins no weights, so there is nothing to fetch", self.profile);
        }
        weights::fetch(home, &sources, self.dir.as_deref())?;
        let locate =
            |source: Source| anyhow::Ok(Fetched { path: weights::locate(home, &source)?, source, profile: None });
        sources.into_iter().cloned().map(locate).collect()
    }

    fn by_name(&self, home: &Home, named: &Named) -> Result<Fetched> {
        let pinned = Pinned::new(home, self.name.as_deref(), named.stem)?;
        let source = named.look_up()?;
        let is_saved = pinned.holds(&source)?;
        weights::fetch(home, &[&source], self.dir.as_deref())?;
        let path = weights::locate(home, &source)?;
        if !is_saved {
            pinned.save(&source, &named.check(&path)?)?;
        }
        let Pinned { name, path: saved } = pinned;
        say!("{} pins it. To serve it:\n  ambient-engine launch --profile {name}", saved.display());
        Ok(Fetched { path, source, profile: Some(name) })
    }
}
