//! The engine as a series of new files and hooks, and its effect on a tree.

mod changes;
mod hook;

pub use changes::Changes;

use crate::digest::Key;
use crate::hint::hinted;
use anyhow::{Context, Result, anyhow, ensure};
use include_dir::{Dir, DirEntry, include_dir};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/patches");

/// The files of a `patches/` directory, by their path in it.
type Listing = BTreeMap<PathBuf, Cow<'static, [u8]>>;

pub struct Series {
    steps: Vec<Step>,
    digest: String,
}

enum Step {
    File { path: PathBuf, bytes: Cow<'static, [u8]> },
    Hook { name: PathBuf, hunks: Vec<hook::Hunk> },
}

impl Series {
    /// The patches in `dir`, or else the built-in ones; with `formats`, for a tree that lacks the file formats.
    pub fn load(dir: Option<&Path>, formats: bool) -> Result<Self> {
        let mut listing = Listing::new();
        match dir {
            Some(dir) => listing = read_listing(dir).with_context(|| format!("reading {}", dir.display()))?,
            None => list_built_in(&BUILT_IN, &mut listing),
        }
        let layers = [("formats/files", "formats"), ("engine", "hooks")];
        let (mut steps, mut key) = (Vec::new(), Key::default());
        for (files, hooks) in layers.into_iter().skip(usize::from(!formats)) {
            for (name, bytes) in listing.iter().filter(|(name, _)| *name != Path::new("engine/README.md")) {
                if let Ok(path) = name.strip_prefix(files) {
                    key.add(name.as_os_str().as_encoded_bytes()).add(bytes);
                    steps.push(Step::File { path: path.to_owned(), bytes: bytes.clone() });
                }
            }
            for (name, bytes) in &listing {
                if name.parent() == Some(Path::new(hooks)) && name.extension().is_some_and(|end| end == "hook") {
                    key.add(name.as_os_str().as_encoded_bytes()).add(bytes);
                    let hunks = str::from_utf8(bytes).map_err(anyhow::Error::from).and_then(hook::parse);
                    let hunks = hunks.with_context(|| format!("reading {}", name.display()))?;
                    steps.push(Step::Hook { name: name.clone(), hunks });
                }
            }
        }
        ensure!(!steps.is_empty(), "the patches hold no engine/ files and no hooks/*.hook");
        Ok(Self { steps, digest: key.short() })
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The hook files, in the order they apply.
    pub fn hooks(&self) -> impl Iterator<Item = &Path> {
        self.steps.iter().filter_map(|step| match step {
            Step::Hook { name, .. } => Some(name.as_path()),
            Step::File { .. } => None,
        })
    }

    /// What the series would do to `tree`, which is left untouched. The error lists every step that does not fit.
    pub fn changes(&self, tree: &Path) -> Result<Changes> {
        ensure!(tree.is_dir(), "{} is not a directory", tree.display());
        if self.is_in(tree) {
            let error = anyhow!("{} already has the engine's files", tree.display());
            return Err(hinted(error, "start from a clean checkout"));
        }
        let (mut changes, mut problems) = (Changes::new(tree), String::new());
        for step in &self.steps {
            match step {
                Step::File { path, bytes } => {
                    if let Err(error) = changes.add(path, bytes) {
                        problems += &format!("\n  {}: {error:#}", path.display());
                    }
                }
                Step::Hook { name, hunks } => {
                    for hunk in hunks {
                        if let Err(error) = changes.edit(&hunk.path, |text| hunk.apply(text)) {
                            problems +=
                                &format!("\n  {}:{}: {}: {error:#}", name.display(), hunk.line, hunk.path.display());
                        }
                    }
                }
            }
        }
        ensure!(problems.is_empty(), "the engine does not apply to {}:{problems}", tree.display());
        Ok(changes)
    }

    fn is_in(&self, tree: &Path) -> bool {
        self.steps.iter().any(|step| match step {
            Step::File { path, bytes } => fs::read(tree.join(path)).is_ok_and(|found| found == **bytes),
            Step::Hook { .. } => false,
        })
    }
}

fn list_built_in(dir: &'static Dir, listing: &mut Listing) {
    for entry in dir.entries() {
        match entry {
            DirEntry::Dir(inner) => list_built_in(inner, listing),
            DirEntry::File(file) => drop(listing.insert(file.path().to_owned(), file.contents().into())),
        }
    }
}

fn read_listing(dir: &Path) -> Result<Listing> {
    let mut listing = Listing::new();
    for folder in ["formats", "engine", "hooks"].map(|name| dir.join(name)).iter().filter(|folder| folder.is_dir()) {
        for entry in WalkDir::new(folder) {
            let path = entry?.into_path();
            if path.is_file() {
                listing.insert(path.strip_prefix(dir)?.to_owned(), fs::read(&path)?.into());
            }
        }
    }
    Ok(listing)
}
