use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::patch::{Changes, Series};
use crate::build::upstream::Pin;
use crate::cli::output::{emit, emit_json};
use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use std::io::{self, Write};
use std::path::PathBuf;

/// Which tree is meant.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Upstream {
    /// The pinned tree: prism (PrismML's fork), mainline or current (ggml-org's of August and of November, which also get the ternary formats), or base (the fork's base, for tests). [default: prism]
    #[arg(long, value_name = "NAME")]
    pub upstream: Option<String>,
    /// A file like UPSTREAM to use instead of the built-in pins, for a mirror or another commit.
    #[arg(long, value_name = "FILE", env = "AMBIENT_ENGINE_PINS")]
    pub pins: Option<PathBuf>,
}

impl Upstream {
    pub fn pin(&self) -> Result<Pin> {
        Pin::named(self.upstream.as_deref().unwrap_or("prism"), self.pins.as_deref())
    }

    pub fn fetch(&self) -> Result<()> {
        emit(&self.pin()?.pristine(&Home::from_env()?)?.to_string_lossy())
    }
}

/// Which tree is meant, and which patches.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Patches {
    #[command(flatten)]
    pub tree: Upstream,
    /// A directory like patches/ to use instead of the built-in engine.
    #[arg(long, value_name = "DIR", env = "AMBIENT_ENGINE_PATCHES")]
    patches: Option<PathBuf>,
}

impl Patches {
    pub fn series(&self) -> Result<Series> {
        Series::load(self.patches.as_deref(), self.tree.pin()?.formats)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Add the engine's files and hooks to a tree, all of them or none.
    Apply(Target),
    /// Report whether the engine would apply to a tree, and change nothing.
    Check(Target),
    /// Print the engine as one diff for `git apply`; save it as ambient-engine.patch.
    Export {
        #[command(flatten)]
        patches: Patches,
        /// Make the diff against this tree instead of fetching the pinned one.
        #[arg(long, value_name = "DIR")]
        src: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The root of a llama.cpp checkout.
    dir: PathBuf,
    #[command(flatten)]
    patches: Patches,
    /// Print the hooks and the files they touch as JSON.
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Apply(target) => target.fit("Applied", Changes::write),
            Self::Check(target) => target.fit("Would apply", |_| Ok(())),
            Self::Export { patches, src } => {
                let series = patches.series()?;
                let tree = src.map_or_else(|| patches.tree.pin()?.pristine(&Home::from_env()?), Ok)?;
                Ok(io::stdout().write_all(&series.changes(&tree)?.diff()?)?)
            }
        }
    }
}

impl Target {
    fn fit(&self, verb: &str, action: fn(&Changes) -> Result<()>) -> Result<()> {
        let series = self.patches.series()?;
        let changes = series.changes(&self.dir)?;
        action(&changes)?;
        let hooks: Vec<_> = series.hooks().filter(|hook| !changes.set_aside.iter().any(|it| it == hook)).collect();
        let files: Vec<_> = changes.files().map(|(path, _)| path).collect();
        say!("{verb} {} hooks to {}, writing {} files", hooks.len(), self.dir.display(), files.len());
        for hook in &changes.set_aside {
            say!("This tree does not need {}", hook.display());
        }
        if self.json {
            let set_aside = &changes.set_aside;
            emit_json(&json!({ "digest": series.digest(), "hooks": hooks, "set_aside": set_aside, "files": files }))?;
        }
        Ok(())
    }
}
