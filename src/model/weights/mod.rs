//! Model files: where they come from, and proof that the local copy is the pinned one.

mod access;
mod hub;
mod named;
mod source;
pub mod verified;

pub use named::Named;
pub use source::Source;

use crate::base::download;
use crate::base::files::{self, Lock};
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::say;
use anyhow::{Context, Result};
use indicatif::HumanBytes;
use std::fs;
use std::path::{Path, PathBuf};

/// The verified local copy of `source`. Makes no request and hashes nothing.
pub fn locate(home: &Home, source: &Source) -> Result<PathBuf> {
    source.validate()?;
    verified::lookup(home, source)
        .with_context(|| format!("{} has not been fetched, or has changed since", source.name()))
        .hint("run `ambient-engine fetch-weights`, with the same --profile")
}

/// Where [`fetch`] puts a download unless it is given a directory.
pub fn default_path(home: &Home, source: &Source) -> PathBuf {
    home.weights().join(&source.digest()[..12]).join(source.name())
}

/// Makes every source available to [`locate`], downloading into `dir` or else the home what this machine lacks.
pub fn fetch(home: &Home, sources: &[&Source], dir: Option<&Path>) -> Result<()> {
    sources.iter().try_for_each(|source| source.validate())?;
    let dir = dir.map(std::path::absolute).transpose()?;
    let _lock = Lock::acquire(&files::lock_path(&home.weights()), "the weights")?;

    let mut missing = Vec::new();
    for source in sources {
        let destination = dir.as_ref().map_or_else(|| default_path(home, source), |dir| dir.join(source.name()));
        let is_settled = verified::lookup(home, source).is_some_and(|path| dir.is_none() || path == destination);
        if !is_settled && !adopt(home, source, &destination)? {
            missing.push((source, destination));
        }
    }
    let remaining = missing.iter().map(|(source, path)| download::remaining(path, source.expected(&source.digest())));
    files::require_space(&dir.unwrap_or_else(|| home.weights()), remaining.sum(), "the download")
        .hint("--dir puts the weights on another disk")?;

    for (source, destination) in missing {
        say!("Downloading {} ({}) from {}", source.name(), HumanBytes(source.size), source.repo);
        hub::download(source, &destination)?;
        verified::record(home, source, &destination)?;
    }
    Ok(())
}

/// Looks for the file on this machine, and returns whether it is now on record.
fn adopt(home: &Home, source: &Source, destination: &Path) -> Result<bool> {
    let digest = source.digest();
    if destination.symlink_metadata().is_ok() {
        download::verify(destination, source.expected(&digest))
            .with_context(|| format!("{} is not the pinned file", destination.display()))
            .hint("it was left as it is; move or delete it, and run this again")?;
        return verified::record(home, source, destination).map(|()| true);
    }
    let by_hand = home.weights().join(source.name());
    let elsewhere = verified::last_seen(home, source).into_iter().chain([by_hand]).chain(hub::cached(source));
    for found in elsewhere.filter_map(|path| path.canonicalize().ok()) {
        if let Err(error) = download::verify(&found, source.expected(&digest)) {
            say!("Ignoring {}: {error:#}", found.display());
            continue;
        }
        say!("Reusing {}", found.display());
        // A link costs no space and survives the cleaning of a cache. Across disks, the file is used where it is.
        files::create_parent(destination)?;
        let path = if fs::hard_link(&found, destination).is_ok() { destination } else { &found };
        return verified::record(home, source, path).map(|()| true);
    }
    Ok(false)
}
