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

use super::patch::Series;
use super::store::{Backend, Build};
use super::toolchain::{Consent, Search};
use super::upstream::Pin;
use crate::base::home::Home;
use anyhow::Result;
use std::collections::BTreeMap;
use std::fmt;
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
    pub consent: Consent,
    /// Keeps the build from being run for being the newest.
    pub on_trial: bool,
}

pub struct Outcome {
    pub build: Build,
    /// The patched tree and CMake's directory, unless they have been pruned.
    pub source: Option<PathBuf>,
    pub objects: Option<PathBuf>,
    /// Whether the store already had the build.
    pub reused: bool,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.reused { "Already built:" } else { "Built" }, self.build.manifest.id)
    }
}

/// Does whatever is missing of the build that `request` describes.
pub fn run(home: &Home, request: &Request) -> Result<Outcome> {
    Job::prepare(home, request)?.run(page::Retry::Always).map_err(|failure| failure.error)
}
