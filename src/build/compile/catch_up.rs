//! Giving the active build the page that it had to do without.

use super::page::variant::{self, Shows, Variant};
use super::page::{Page, Retry, is_wanted};
use super::workspace::Workspace;
use super::{Job, Request};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::store::{Age, Build, Store};
use anyhow::{Result, ensure};

/// Replaces `active` by its like with the page, if that can be had now and the rest need not be compiled again.
/// `repeat` gives the request that made it. A failure is a line, and `active` stays.
pub fn add_page(home: &Home, active: &Build, repeat: impl FnOnce() -> Result<Request>) {
    if let Err(error) = attempt(home, active, repeat) {
        say!("note: going on without the chat page, because {error:#}; `ambient-engine build` makes a build with it");
    }
}

fn attempt(home: &Home, active: &Build, repeat: impl FnOnce() -> Result<Request>) -> Result<()> {
    let (store, Variant { of, shows }) = (Store::new(home), Variant::read(active));
    let is_released = active.manifest.engine.is_some()
        && active.age() == Age::Current
        && active.manifest.provenance.as_ref().is_some_and(|made| !made.own_engine && !made.own_tree);
    // If a build with the page has had its turn, the user has preferred this one.
    let is_preferred = || variant::find(&store, &of, &[Shows::Page]).is_some_and(|build| !build.is_on_trial());
    if shows != Shows::Notice || !is_released || !is_wanted()? || is_preferred() {
        return Ok(());
    }
    let request = Request { on_trial: true, ..repeat()? };
    let has_objects = Workspace::of(home, &active.manifest).objects().is_dir();
    ensure!(has_objects && request.pin.is_fetched(home), "the build's objects are not here");
    if Page::of(&request.pin.pristine(home)?, home, Retry::UnlessSlow)?.is_none_or(|page| page.is_notice()) {
        return Ok(());
    }
    let job = Job::prepare(home, &request)?;
    ensure!(job.id() == of, "the compilers have changed since the build was made");
    let new = job.run(Retry::UnlessSlow).map_err(|failure| failure.error)?.build;
    if new.dir != active.dir {
        store.replace(active, &new)?;
        say!("{} has the chat page, and has replaced {}", new.manifest.id, active.manifest.id);
    }
    Ok(())
}
