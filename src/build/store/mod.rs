//! Finished builds, side by side, and the choice of the one to run.

mod age;
mod integrity;
mod manifest;
mod promotion;
pub mod prune;
mod successor;
mod verdict;

pub use age::{Age, is_released};
pub use manifest::{Manifest, Provenance};
pub use verdict::Verdict;

use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::base::{files, host};
use crate::build::backend::Backend;
use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// What every build has in `bin/`, beside its libraries.
pub const PROGRAMS: [&str; 3] = ["llama-server", "llama-bench", "llama-perplexity"];
/// The program that a build with the engine's Vulkan shaders has beside them.
pub const SHADER_CHECKS: &str = "ambient-check-shaders";

const MANIFEST: &str = "manifest.json";
const MANIFEST_FORMAT: u32 = 1;
const ON_TRIAL: &str = "on-trial";

pub struct Store {
    builds: PathBuf,
    /// A symbolic link to a build, so that choosing another is one rename.
    promoted: PathBuf,
}

/// A directory with `bin/`, a manifest and the licences. It runs from wherever it is moved to.
#[derive(Clone, Debug, Serialize)]
pub struct Build {
    pub dir: PathBuf,
    #[serde(flatten)]
    pub manifest: Manifest,
}

/// The build that `launch` runs.
#[derive(Clone, Debug, Serialize)]
pub struct Active {
    pub build: Build,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    #[display("promoted")]
    Promoted,
    /// The newest of the best kind: GPU before CPU, then the engine before stock.
    #[display("the newest of the best kind, ungated")]
    Newest,
    /// As `Newest`, when every build of that kind has failed the gate.
    #[display("the newest of the best kind, though it failed the gate")]
    Failed,
}

impl Build {
    pub fn open(dir: &Path) -> Result<Self> {
        let manifest = files::read_record(&dir.join(MANIFEST), MANIFEST_FORMAT)?;
        Ok(Self { dir: dir.to_owned(), manifest })
    }

    pub fn server(&self) -> PathBuf {
        self.dir.join("bin/llama-server")
    }

    /// Refuses a build that would die of an illegal instruction on this processor.
    pub fn check_cpu(&self) -> Result<()> {
        let present = host::cpu_features()?;
        let wanted = self.manifest.cpu_features.iter();
        let missing: Vec<_> = wanted.filter(|name| !present.contains(name)).map(String::as_str).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let error = anyhow!("build {} uses {}, which this processor lacks", self.manifest.id, missing.join(", "));
        Err(hinted(error, "run `ambient-engine build` on this machine, or with --portable on the other"))
    }

    /// Makes this the newest build, as when `build` is asked for it again.
    pub fn touch(&self) -> Result<()> {
        if self.is_on_trial() {
            files::remove_file(&self.dir.join(ON_TRIAL))?;
        }
        let touched = File::open(self.dir.join(MANIFEST)).and_then(|file| file.set_modified(SystemTime::now()));
        touched.with_context(|| format!("updating {}", self.dir.display()))
    }

    /// Whether it has yet to earn its place: `update` made it, or `up` did and has not seen it answer.
    pub fn is_on_trial(&self) -> bool {
        self.dir.join(ON_TRIAL).exists()
    }

    /// A stock Vulkan build has none of ours, nor has one from before release 0.5.0.
    pub fn has_shaders(&self) -> bool {
        self.server().with_file_name(SHADER_CHECKS).is_file()
    }

    /// Whether the engine has kernels for the build's own backend.
    pub fn has_kernels(&self) -> bool {
        self.manifest.engine.is_some() && (self.manifest.backend != Backend::Vulkan || self.has_shaders())
    }

    /// Marks the build as in use, until the file is dropped.
    pub fn keep(&self) -> Option<File> {
        File::open(self.dir.join(MANIFEST)).ok().filter(|manifest| manifest.try_lock_shared().is_ok())
    }
}

impl Store {
    pub fn new(home: &Home) -> Self {
        Self { builds: home.root().join("builds"), promoted: home.root().join("promoted") }
    }

    pub fn get(&self, id: &str) -> Option<Build> {
        Build::open(&self.builds.join(id)).ok().filter(|build| build.server().is_file())
    }

    /// Every whole build that this version can read, newest first.
    pub fn list(&self) -> Result<Vec<Build>> {
        let dirs = files::entries(&self.builds)?;
        let whole = dirs.iter().filter(|dir| dir.extension().is_none());
        let mut builds: Vec<_> = whole.filter_map(|dir| self.get(dir.file_name()?.to_str()?)).collect();
        builds.sort_by_cached_key(|build| {
            Reverse(build.dir.join(MANIFEST).metadata().and_then(|file| file.modified()).ok())
        });
        Ok(builds)
    }

    /// `None` if nothing has been built.
    pub fn active(&self) -> Result<Option<Active>> {
        if let Ok(target) = fs::read_link(&self.promoted) {
            let build = target.file_name().and_then(|id| self.get(id.to_str()?));
            let build = build
                .with_context(|| format!("the promoted build {} is missing or damaged", target.display()))
                .hint(format!("remove {} to run the newest build", self.promoted.display()))?;
            return Ok(Some(Active { build, reason: Reason::Promoted }));
        }
        let reason = |build: &Build| if build.has_failed() { Reason::Failed } else { Reason::Newest };
        Ok(self.newest()?.map(|build| Active { reason: reason(&build), build }))
    }

    /// The build that runs when none is promoted.
    fn newest(&self) -> Result<Option<Build>> {
        let kind = |build: &Build| {
            (build.manifest.backend == Backend::Cpu, build.manifest.engine.is_none(), build.has_failed())
        };
        Ok(self.list()?.into_iter().filter(|build| !build.is_on_trial()).min_by_key(kind))
    }

    /// The build with this id, or the only one whose id starts so.
    pub fn find(&self, start: &str) -> Result<Build> {
        let builds = self.list()?;
        let ids = |builds: &[Build]| builds.iter().map(|build| &*build.manifest.id).collect::<Vec<_>>().join(", ");
        let found: Vec<_> = builds.iter().filter(|build| build.manifest.id.starts_with(start)).cloned().collect();
        match (found.iter().find(|build| build.manifest.id == start), found.as_slice()) {
            (Some(build), _) | (None, [build]) => Ok(build.clone()),
            _ if builds.is_empty() => Err(anyhow!("there is no build {start:?}")).hint("run `ambient-engine build`"),
            (None, []) => Err(anyhow!("there is no build {start:?}")).hint(format!("the store has {}", ids(&builds))),
            _ => Err(anyhow!("several builds start with {start:?}")).hint(format!("choose one of {}", ids(&found))),
        }
    }

    /// The active build, provided that this machine can run it.
    pub fn require_active(&self) -> Result<Active> {
        let active = self.active()?.context("there is no build yet").hint("run `ambient-engine build`")?;
        active.build.check_cpu()?;
        Ok(active)
    }

    /// Lets `fill` assemble a build's files, and adds it to the store whole or not at all.
    pub fn publish(&self, manifest: Manifest, on_trial: bool, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Build> {
        let dir = self.builds.join(&manifest.id);
        files::publish_dir(&dir, |scratch| {
            fill(scratch)?;
            integrity::record(scratch)?;
            if on_trial {
                files::write_atomically(&scratch.join(ON_TRIAL), b"")?;
            }
            files::write_record(&scratch.join(MANIFEST), MANIFEST_FORMAT, &manifest)
        })?;
        Ok(Build { dir, manifest })
    }
}
