//! Giving back the space of old builds and cached prompts, or of everything.

use super::Store;
use crate::base::belongings::{self, Belonging, Kind};
use crate::base::files::{self, Lock};
use crate::base::hint::hinted;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::{host, register};
use anyhow::{Result, anyhow};
use serde::Serialize;
use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError::WouldBlock};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Policy {
    /// How many of the newest builds to keep. The active build and the one promoted before it always stay.
    #[arg(long, value_name = "N", default_value_t = 3)]
    keep: usize,
    /// Also remove the sources and object files of the builds that stay.
    #[arg(long)]
    objects: bool,
    /// Uninstall: remove every build, and the weights, toolchains, logs and reports. Profiles and your own files stay.
    #[arg(long, conflicts_with_all = ["keep", "objects"])]
    pub all: bool,
    /// List what would be removed, and remove nothing.
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Removed {
    pub path: PathBuf,
    pub bytes: u64,
}

/// Removes what `policy` allows of what is ours. Anything that another run is using stays.
pub fn prune(home: &Home, policy: &Policy) -> Result<Vec<Removed>> {
    let ours = belongings::of(home)?;
    if policy.all {
        return uninstall(home, &ours, policy);
    }
    let (store, mut builds) = (Store::new(home), Store::new(home).list()?);
    builds.retain(|build| ours.iter().any(|it| it.path == build.dir));
    let in_use = store.active()?.map(|active| active.build).into_iter().chain(store.previous()?);
    let kept: Vec<_> = builds.iter().take(policy.keep).cloned().chain(in_use).collect();
    let resumable = kept.iter().filter(|_| !policy.objects).map(|build| &build.manifest);
    let needed: BTreeSet<&str> = resumable.flat_map(|manifest| [manifest.workspace(), &manifest.commit]).collect();
    let is_doomed = |Belonging { kind, path, .. }: &&Belonging| match kind {
        Kind::Scratch => true,
        Kind::Build => !kept.iter().any(|build| build.dir == *path) && !is_of_later_release(path),
        Kind::Tree => !needed.iter().any(|name| path.ends_with(name)),
        Kind::Lasting | Kind::Witness => false,
    };

    let (mut removed, running) = (Vec::new(), running_programs());
    for doomed in ours.iter().filter(is_doomed) {
        match doomed.lock.as_deref().map(Lock::try_acquire).transpose()?.flatten() {
            Some(_lock) if !is_in_use(&doomed.path, &running) => removed.extend(remove(doomed, policy)?),
            _ => say!("Leaving {}, which another run is using", doomed.path.display()),
        }
    }
    Ok(removed)
}

/// All or nothing, since what stayed would lose the files that show it to be ours.
fn uninstall(home: &Home, ours: &[Belonging], policy: &Policy) -> Result<Vec<Removed>> {
    let busy = |path: &Path| {
        let error = anyhow!("another run is using {}, so nothing was removed", path.display());
        hinted(error, "`ambient-engine stop --all` ends the servers; let any other command finish")
    };
    let running = running_programs();
    if !register::entries(home).is_empty() || ours.iter().any(|it| is_in_use(&it.path, &running)) {
        return Err(busy(home.root()));
    }
    let witnesses = ours.iter().filter(|it| it.kind == Kind::Witness);
    let _locks: Vec<_> =
        witnesses.map(|it| Lock::try_acquire(&it.path)?.ok_or_else(|| busy(&it.path))).collect::<Result<_>>()?;
    let removed = ours.iter().filter_map(|it| remove(it, policy).transpose()).collect::<Result<Vec<_>>>()?;
    if !policy.dry_run {
        // These folders go only if they are empty.
        let emptied = ours.iter().flat_map(|it| it.path.ancestors().skip(1)).filter(|dir| dir.starts_with(home.root()));
        let often_empty = ["builds", "running", "claims", "reports", ""].map(|name| home.root().join(name));
        emptied.chain(often_empty.iter().map(PathBuf::as_path)).for_each(|dir| drop(fs::remove_dir(dir)));
    }
    Ok(removed)
}

fn running_programs() -> Vec<PathBuf> {
    host::processes().filter_map(|process| process.exe().ok()).collect()
}

fn is_in_use(path: &Path, running: &[PathBuf]) -> bool {
    File::open(path.join(super::MANIFEST)).is_ok_and(|manifest| matches!(manifest.try_lock(), Err(WouldBlock)))
        || path.canonicalize().is_ok_and(|dir| running.iter().any(|program| program.starts_with(&dir)))
}

/// Its manifest has another format.
fn is_of_later_release(dir: &Path) -> bool {
    let manifest = fs::read(dir.join(super::MANIFEST)).unwrap_or_default();
    let manifest = serde_json::from_slice::<serde_json::Value>(&manifest).unwrap_or_default();
    manifest["format"].as_u64().is_some_and(|format| format != u64::from(super::MANIFEST_FORMAT))
}

/// `None` if it has gone already.
fn remove(Belonging { kind, path, .. }: &Belonging, policy: &Policy) -> Result<Option<Removed>> {
    let Ok(found) = path.symlink_metadata() else { return Ok(None) };
    let bytes = if found.is_dir() { files::tree_size(path) } else { found.len() };
    if !policy.dry_run {
        // A run that is killed must leave no half of a tree under the name of a whole one.
        let scratch = path.with_extension("partial");
        if found.is_dir() && *kind != Kind::Scratch && scratch.symlink_metadata().is_err() {
            fs::rename(path, &scratch)?;
            files::remove(&scratch)?;
        }
        files::remove(path)?;
    }
    Ok(Some(Removed { path: path.clone(), bytes }))
}
