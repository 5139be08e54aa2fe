//! Moving the `promoted` link. The link, or else the newest build, says what runs; the history says what came before.

use super::{Build, Store};
use crate::base::files::{self, Lock};
use crate::base::hint::Hint;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct History {
    /// Oldest first. A run that was killed may leave ids after the promoted one, and those do not count.
    ids: Vec<String>,
}

impl Store {
    pub fn promoted_id(&self) -> Option<String> {
        Some(fs::read_link(&self.promoted).ok()?.file_name()?.to_str()?.to_owned())
    }

    pub fn promote(&self, build: &Build) -> Result<()> {
        let _lock = self.lock_promotion()?;
        let (id, mut history) = (&build.manifest.id, self.history()?);
        history.ids.push(id.clone());
        history.ids.dedup();
        files::write_record(&self.history_file(), FORMAT, &history)?;
        self.point_at(id)
    }

    /// Makes `new` run in place of `old`, which [`Self::roll_back`] then returns to.
    pub fn replace(&self, old: &Build, new: &Build) -> Result<()> {
        let _lock = self.lock_promotion()?;
        let mut history = self.history()?;
        history.ids.extend([old, new].map(|build| build.manifest.id.clone()));
        history.ids.dedup();
        files::write_record(&self.history_file(), FORMAT, &history)?;
        new.touch()?;
        // It has passed no gate, so it is promoted only if nothing else would make it run.
        if self.newest()?.is_some_and(|newest| newest.dir == new.dir) {
            files::remove_file(&self.promoted)?;
        } else {
            self.point_at(&new.manifest.id)?;
        }
        old.hold()
    }

    /// The build that [`Self::roll_back`] would return to.
    pub fn previous(&self) -> Result<Option<Build>> {
        Ok(self.step_back(&mut self.history()?))
    }

    pub fn roll_back(&self) -> Result<Build> {
        let _lock = self.lock_promotion()?;
        let mut history = self.history()?;
        let current =
            history.ids.last().cloned().context("no build has been promoted").hint("run `ambient-engine gate`")?;
        let build = (self.step_back(&mut history))
            .with_context(|| format!("the store has no build that was promoted before {current}"))
            .hint("`ambient-engine gate BUILD` proves and promotes a build of your choice")?;
        build.check_cpu()?;
        build.hold()?;
        self.point_at(&build.manifest.id)?;
        files::write_record(&self.history_file(), FORMAT, &history)?;
        Ok(build)
    }

    /// Shortens `history` to the latest other build that is still in the store.
    fn step_back(&self, history: &mut History) -> Option<Build> {
        let current = history.ids.pop()?;
        loop {
            match self.get(history.ids.last()?) {
                Some(build) if build.manifest.id != current => return Some(build),
                _ => history.ids.pop(),
            };
        }
    }

    /// It ends with the build that runs. It is empty if that one was neither promoted nor put in another's place.
    fn history(&self) -> Result<History> {
        let promoted = self.promoted_id();
        let Some(current) = promoted.clone().or(self.newest()?.map(|build| build.manifest.id)) else {
            return Ok(History::default());
        };
        let file = self.history_file();
        let stored = file.exists().then(|| files::read_record::<History>(&file, FORMAT)).transpose();
        let mut history = stored.hint("remove it; the promoted build stays")?.unwrap_or_default();
        match history.ids.iter().rposition(|id| *id == current) {
            Some(at) => history.ids.truncate(at + 1),
            None if promoted.is_some() => history.ids.push(current),
            None => history.ids.clear(),
        }
        Ok(history)
    }

    fn point_at(&self, id: &str) -> Result<()> {
        let scratch = files::with_suffix(&self.promoted, ".partial");
        files::remove_file(&scratch)?;
        let home = files::create_parent(&self.promoted)?;
        symlink(Path::new("builds").join(id), &scratch)
            .and_then(|()| fs::rename(&scratch, &self.promoted))
            .and_then(|()| File::open(home)?.sync_all())
            .with_context(|| format!("writing {}", self.promoted.display()))
    }

    fn history_file(&self) -> PathBuf {
        self.promoted.with_file_name("promotions.json")
    }

    fn lock_promotion(&self) -> Result<Lock> {
        Lock::acquire(&files::lock_path(&self.promoted), "the promoted build")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::home::Home;
    use crate::build::backend::Backend;
    use crate::build::store::Manifest;

    fn publish(store: &Store, id: usize, on_trial: bool) -> Build {
        let manifest = Manifest {
            id: format!("build-{id}"),
            created: 0,
            upstream: "mainline".into(),
            commit: String::new(),
            engine: None,
            backend: Backend::Cpu,
            architectures: Vec::new(),
            cpu_features: Vec::new(),
            compiler: String::new(),
            cuda: None,
            defines: Default::default(),
            provenance: None,
        };
        store.publish(manifest, on_trial, |dir| files::write_atomically(&dir.join("bin/llama-server"), b"")).unwrap()
    }

    #[test]
    fn replacements_stack_with_promotions() {
        for seed in 0..8 {
            let (root, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
            let store = Store::new(&Home::at(root.path()).unwrap());
            let mut stack = vec![publish(&store, 0, false)];
            store.promote(&stack[0]).unwrap();
            for id in 1..20 {
                let (build, step) = (publish(&store, id, true), random.u8(..3));
                match step {
                    0 => {
                        assert_eq!(store.roll_back().is_ok(), stack.len() > 1, "seed {seed}");
                        stack.truncate(stack.len().saturating_sub(1).max(1));
                    }
                    1 => store.promote(&build).unwrap(),
                    _ => store.replace(stack.last().unwrap(), &build).unwrap(),
                }
                stack.extend((step > 0).then_some(build));
                assert_eq!(store.active().unwrap().unwrap().build.dir, stack.last().unwrap().dir, "seed {seed}");
            }
        }
    }

    #[test]
    fn promotions_and_rollbacks_are_a_stack_even_when_promotions_are_cut_short() {
        for seed in 0..8 {
            let (root, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
            let store = Store::new(&Home::at(root.path()).unwrap());
            let builds: Vec<_> = (0..4).map(|id| publish(&store, id, false)).collect();
            let mut stack: Vec<String> = Vec::new();
            for _ in 0..40 {
                let build = &builds[random.usize(..builds.len())];
                match (random.u8(..5), stack.last()) {
                    (0 | 1, _) => {
                        assert_eq!(store.roll_back().is_ok(), stack.len() > 1, "seed {seed}");
                        stack.truncate(stack.len().saturating_sub(1).max(1));
                    }
                    // What a kill leaves between writing the history and moving the link.
                    (2, Some(current)) => {
                        store.promote(build).unwrap();
                        store.point_at(current).unwrap();
                    }
                    _ => {
                        store.promote(build).unwrap();
                        stack.push(build.manifest.id.clone());
                        stack.dedup();
                    }
                }
                assert_eq!(store.promoted_id().as_ref(), stack.last(), "seed {seed}");
            }
        }
    }
}
