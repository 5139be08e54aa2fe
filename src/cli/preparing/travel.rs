use super::build::print;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::archive::{self, Checks};
use crate::build::compile::Outcome;
use crate::build::store::Store;
use crate::cli::output::{emit, emit_json};
use anyhow::Result;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Export {
    /// A build's id, or the start of one. [default: the active build]
    build: Option<String>,
    /// The file to write, or a directory for ID.tar.zst.
    #[arg(long, short, value_name = "PATH", default_value = ".")]
    out: PathBuf,
    /// The licence of a library that is packed, where `export` cannot find it. May be repeated.
    #[arg(long, value_name = "FILE")]
    licence: Vec<PathBuf>,
    /// Print the id, the archive's path and its SHA-256 as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Import {
    /// What `export` wrote. Its programs are run, so take it only from someone you trust.
    archive: PathBuf,
    #[command(flatten)]
    checks: Checks,
    /// Print the build as JSON.
    #[arg(long)]
    json: bool,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let home = Home::from_env()?;
        let store = Store::new(&home);
        let build = self.build.map_or_else(|| Ok(store.require_active()?.build), |start| store.find(&start))?;
        let (id, out) = (&build.manifest.id, std::path::absolute(&self.out)?);
        let is_directory = out.is_dir() || self.out.as_os_str().as_encoded_bytes().ends_with(b"/");
        let archive = if is_directory { out.join(format!("{id}.{}", archive::EXTENSION)) } else { out };
        let sha256 = archive::export(&home, &build, &self.licence, &archive)?;
        if build.manifest.provenance.as_ref().is_none_or(|made| !made.portable) {
            say!("note: {id} needs a processor like this one; `ambient-engine build --portable` makes one for any");
        }
        match self.json {
            true => emit_json(&json!({"id": id, "archive": archive, "sha256": sha256})),
            false => emit(&format!("{sha256}  {}", archive.display())),
        }
    }
}

impl Import {
    pub fn run(self) -> Result<()> {
        let home = Home::from_env()?;
        let (build, reused) = archive::import(&home, &self.archive, &self.checks)?;
        let id = &build.manifest.id;
        say!("{} {id}", if reused { "Already here:" } else { "Imported" });
        if let Some(active) = Store::new(&home).active()?.map(|active| active.build.manifest.id).filter(|it| it != id) {
            say!("note: `launch` runs {active} until `ambient-engine gate {id}` promotes this build");
        }
        print(&Outcome { server: build.server(), source: None, objects: None, reused, build }, self.json)
    }
}
