//! Giving back the space of old builds.

use super::Store;
use crate::files::{self, Lock};
use crate::home::Home;
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Policy {
    /// How many of the newest builds stay, besides the active one and the one that `rollback` returns to.
    pub keep: usize,
    /// Whether the sources and object files of the builds that stay go too.
    pub objects: bool,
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

    let unfinished =
        files::entries(&store.builds)?.into_iter().filter(|dir| dir.extension() == Some("partial".as_ref()));
    let mut doomed: Vec<(PathBuf, PathBuf)> = Vec::new();
    for dir in old.into_iter().map(|(_, build)| build.dir).chain(unfinished) {
        let workspace = home.work().join(super::manifest::workspace_of(&name(&dir)));
        doomed.push((dir, workspace));
    }
    let resumable = kept.iter().filter(|_| !policy.objects).map(|(_, build)| &build.manifest);
    let needed: BTreeSet<&str> = resumable.flat_map(|manifest| [manifest.workspace(), &manifest.commit]).collect();
    for dir in files::entries(&home.work())?.into_iter().chain(files::entries(&home.sources())?) {
        if dir.is_dir() && !needed.contains(name(&dir).as_str()) {
            doomed.push((dir.clone(), dir.with_extension("")));
        }
    }

    let mut removed = Vec::new();
    for (path, guarded_as) in doomed {
        let Some(_lock) = Lock::try_acquire(&files::lock_path(&guarded_as))? else {
            eprintln!("Leaving {}, which another run is using", path.display());
            continue;
        };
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
