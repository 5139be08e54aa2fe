//! Model files: where they come from, and proof that the local copy is the pinned one.

mod access;
mod hub;
mod named;
mod source;
mod verified;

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
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use verified::Pin;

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
    for model in sources {
        let first = dir.as_ref().map_or_else(|| default_path(home, model), |dir| dir.join(model.name()));
        if dir.is_none() && verified::lookup(home, model).is_some() {
            continue;
        }
        for pin in Pin::all_of(home, model) {
            let (destination, is_part) = (first.with_file_name(pin.source.name()), !model.later_parts.is_empty());
            if pin.lookup().as_ref() != Some(&destination) && !adopt(home, &pin, &destination, is_part)? {
                missing.push((pin, destination));
            }
        }
    }
    let remaining =
        missing.iter().map(|(Pin { source, .. }, path)| download::remaining(path, source.expected(&source.digest())));
    files::require_space(
        &dir.unwrap_or_else(|| home.weights()),
        remaining.fold(0, u64::saturating_add),
        "the download",
    )
    .hint("--dir puts the weights on another disk")?;

    for (pin, destination) in missing {
        let source = &pin.source;
        say!("Downloading {} ({}) from {}", source.name(), HumanBytes(source.size), source.repo);
        hub::download(source, &destination)?;
        pin.record(&destination)?;
    }
    Ok(())
}

/// Looks for the file on this machine, and returns whether it is now on record.
fn adopt(home: &Home, pin: &Pin, destination: &Path, is_part: bool) -> Result<bool> {
    let (source, digest) = (&pin.source, pin.source.digest());
    // The link that we made to a part has lost its file.
    if is_part && !destination.exists() && pin.last_seen().as_deref() == Some(destination) {
        files::remove_file(destination)?;
    }
    if destination.symlink_metadata().is_ok() {
        download::verify(destination, source.expected(&digest))
            .with_context(|| format!("{} is not the pinned file", destination.display()))
            .hint("it was left as it is; move or delete it, and run this again")?;
        return pin.record(destination).map(|()| true);
    }
    let by_hand = home.weights().join(source.name());
    let elsewhere = pin.last_seen().into_iter().chain([by_hand]).chain(hub::cached(source));
    for found in elsewhere.filter_map(|path| path.canonicalize().ok()) {
        if let Err(error) = download::verify(&found, source.expected(&digest)) {
            say!("Ignoring {}: {error:#}", found.display());
            continue;
        }
        say!("Reusing {}", found.display());
        // A link costs no space and survives the cleaning of a cache. Across disks, the file is used where it is.
        files::create_parent(destination)?;
        let is_linked = fs::hard_link(&found, destination).is_ok();
        // llama.cpp finds a part only by its name, beside the first.
        if is_part && !is_linked {
            symlink(&found, destination).with_context(|| format!("linking {}", destination.display()))?;
        }
        return pin.record(if is_linked || is_part { destination } else { &found }).map(|()| true);
    }
    Ok(false)
}
