//! A note that a build failed because of its tree, so that `up` does not wait for the same failure again.

use super::failure::Misfit;
use super::job::Job;
use super::page::variant;
use crate::base::files;
use crate::build::store::Store;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

const FORMAT: u32 = 1;
/// A host may come back, whereas a compiler will say the same again.
const HOST_REST: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize, Deserialize)]
pub(super) struct Setback {
    pub misfit: Misfit,
    pub cause: String,
}

impl Setback {
    pub fn record(&self, job: &Job) -> Result<()> {
        files::write_record(&path(job), FORMAT, self)
    }

    /// The earlier failure that makes `job` not worth trying.
    pub fn standing(job: &Job) -> Option<Self> {
        let (setback, store) = (files::read_record::<Self>(&path(job), FORMAT).ok()?, Store::new(job.home));
        let stands = match setback.misfit {
            Misfit::Fetch => {
                let is_recent = path(job).metadata().ok()?.modified().ok()?.elapsed().ok()? < HOST_REST;
                let mut builds = store.list().ok()?.into_iter().map(|build| build.manifest);
                let can_serve = builds.any(|build| build.backend == job.request.backend && build.engine.is_some());
                is_recent && can_serve && !job.request.pin.is_fetched(job.home)
            }
            // Trying takes a moment.
            Misfit::Hooks => false,
            Misfit::Compile => true,
        };
        (stands && !variant::exists(&store, job.id())).then_some(setback)
    }
}

/// The id covers the commit, the engine, the compilers and the options, so a change to any is tried afresh.
fn path(job: &Job) -> PathBuf {
    job.home.work().join(format!("{}.failed.json", job.id()))
}
