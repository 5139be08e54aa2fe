//! Giving back the space of old builds and cached prompts.

use super::{Build, Store};
use crate::base::files::{self, Lock};
use crate::base::home::Home;
use crate::base::host;
use crate::base::progress::say;
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError::WouldBlock};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Policy {
    /// How many of the newest builds to keep. The active build and the one promoted before it always stay.
    #[arg(long, value_name = "N", default_value_t = 3)]
    keep: usize,
    /// Also remove the sources and object files of the builds that stay.
    #[arg(long)]
    objects: bool,
    /// List what would be removed, and remove nothing.
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Removed {
    pub path: PathBuf,
    pub bytes: u64,
}

/// Removes what `policy` allows. Weights, toolchains and anything that another run is using stay.
pub fn prune(home: &Home, policy: &Policy) -> Result<Vec<Removed>> {
    let store = Store::new(home);
    let in_use = store.active()?.map(|active| active.build).into_iter().chain(store.previous()?);
    let in_use: Vec<_> = in_use.map(|build| build.dir).collect();
    let (kept, old): (Vec<_>, Vec<_>) = (store.list()?.into_iter().enumerate())
        .partition(|(age, build)| *age < policy.keep || in_use.contains(&build.dir));

    let is_unfinished = |dir: &PathBuf| dir.extension() == Some("partial".as_ref()) || is_damaged(dir);
    let unfinished = files::entries(&store.builds)?.into_iter().filter(is_unfinished);
    // Each with the lock that its users hold.
    let mut doomed: Vec<(PathBuf, PathBuf)> = vec![(home.gate_scratch(), home.measuring_lock())];
    for dir in old.into_iter().map(|(_, build)| build.dir).chain(unfinished) {
        let workspace = home.work().join(super::manifest::workspace_of(&name(&dir)));
        doomed.push((dir, files::lock_path(&workspace)));
    }
    let cached = files::entries(&home.prefix_cache())?.into_iter().filter(|dir| dir.is_dir());
    doomed.extend(cached.map(|dir| (dir.clone(), files::lock_path(&dir.with_extension("")))));
    doomed.retain(|(path, _)| path.exists());
    let resumable = kept.iter().filter(|_| !policy.objects).map(|(_, build)| &build.manifest);
    let needed: BTreeSet<&str> = resumable.flat_map(|manifest| [manifest.workspace(), &manifest.commit]).collect();
    for dir in files::entries(&home.work())?.into_iter().chain(files::entries(&home.sources())?) {
        if dir.is_dir() && !needed.contains(name(&dir).as_str()) {
            doomed.push((dir.clone(), files::lock_path(&dir.with_extension(""))));
        }
    }

    let mut removed = Vec::new();
    let running: Vec<_> = host::processes().filter_map(|process| process.exe().ok()).collect();
    for (path, lock) in doomed {
        let (lock, manifest) = (Lock::try_acquire(&lock)?, File::open(path.join(super::MANIFEST)));
        let is_kept = manifest.as_ref().is_ok_and(|manifest| matches!(manifest.try_lock(), Err(WouldBlock)));
        let is_running = path.canonicalize().is_ok_and(|dir| running.iter().any(|program| program.starts_with(&dir)));
        if lock.is_none() || is_kept || is_running {
            say!("Leaving {}, which another run is using", path.display());
            continue;
        }
        if path.exists() {
            let bytes = files::tree_size(&path);
            if !policy.dry_run {
                discard(&path)?;
            }
            removed.push(Removed { path, bytes });
        }
    }
    Ok(removed)
}

/// A build of a later release, whose manifest has another format, is not.
fn is_damaged(dir: &Path) -> bool {
    let manifest = match fs::read(dir.join(super::MANIFEST)) {
        Err(error) => return error.kind() == ErrorKind::NotFound && dir.join("bin").is_dir(),
        Ok(bytes) => serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default(),
    };
    let is_foreign = manifest["format"].as_u64().is_some_and(|format| format != u64::from(super::MANIFEST_FORMAT));
    !is_foreign && dir.extension().is_none() && !Build::open(dir).is_ok_and(|build| build.server().is_file())
}

fn name(dir: &Path) -> String {
    dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Renames first, so that a run that is killed leaves no half of a tree under the name of a whole one.
fn discard(dir: &Path) -> Result<()> {
    let scratch = dir.with_extension("partial");
    if scratch != dir {
        files::remove_tree(&scratch)?;
        fs::rename(dir, &scratch)?;
    }
    files::remove_tree(&scratch)
}
