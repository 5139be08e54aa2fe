//! From a pinned tree to a build in the store: fetch, patch, compile, publish.

pub mod architecture;
mod blame;
mod catch_up;
pub mod cmake;
mod failure;
pub mod fallback;
mod job;
mod package;
mod page;
mod recipe;
mod setback;
mod workspace;

pub use catch_up::add_page;
pub use job::Job;
pub use package::start_once;

use super::backend::Backend;
use super::patch::Series;
use super::store::Build;
use super::toolchain::{Search, ShaderTools};
use super::upstream::Pin;
use crate::base::home::Home;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::PathBuf;

pub struct Request {
    pub pin: Pin,
    /// A tree of the user's own, taken in place of the pin's commit. It is only read.
    pub source: Option<PathBuf>,
    /// `None` for a stock build.
    pub engine: Option<Series>,
    pub backend: Backend,
    /// Empty for the cards of this machine.
    pub architectures: Vec<u32>,
    pub portable: bool,
    pub defines: BTreeMap<String, String>,
    pub extra_targets: Vec<String>,
    pub jobs: Option<usize>,
    pub search: Search,
    /// Keeps the build from being run for being the newest.
    pub on_trial: bool,
}

impl Request {
    fn shader_tools(&self) -> Option<ShaderTools> {
        (self.backend == Backend::Vulkan).then(|| ShaderTools::choose(&self.search, &self.defines))
    }

    /// Whether the engine has a part in Rust that the user has not brought ready-made.
    fn runs_cargo(&self) -> bool {
        self.engine.as_ref().is_some_and(Series::has_rust) && !self.defines.contains_key("AMBIENT_CONSTRAIN")
    }
}

#[derive(serde::Serialize, derive_more::Display)]
#[display("{} {}", if self.reused { "Already built:" } else { "Built" }, build.manifest.id)]
pub struct Outcome {
    pub server: PathBuf,
    /// The patched tree and CMake's directory, unless they have been pruned.
    pub source: Option<PathBuf>,
    pub objects: Option<PathBuf>,
    /// Whether the store already had the build.
    pub reused: bool,
    #[serde(flatten)]
    pub build: Build,
}

/// Does whatever is missing of the build that `request` describes.
pub fn run(home: &Home, request: &Request) -> Result<Outcome> {
    Job::prepare(home, request)?.run(page::Retry::Always).map_err(|failure| failure.error)
}
