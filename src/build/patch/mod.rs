//! The engine as a series of new files and hooks, and its effect on a tree.

mod changes;
mod hook;

pub use changes::Changes;

use crate::base::digest::Key;
use crate::base::hint::hinted;
use crate::build::backend::Backend;
use anyhow::{Context, Result, anyhow, ensure};
use include_dir::{Dir, DirEntry, include_dir};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/patches");
/// The header that gets what the demands define, and the start of each macro's name.
const TRAITS: (&str, &str) = ("ambient/tree/traits.h", "AMBIENT_TREE_");

/// The files of a `patches/` directory, by their path in it.
type Listing = BTreeMap<PathBuf, Cow<'static, [u8]>>;

pub struct Series {
    steps: Vec<Step>,
    digest: String,
}

/// New files, or a hook with the files that it alone needs.
struct Step {
    files: Listing,
    hook: Option<(PathBuf, hook::Hook)>,
}

impl Step {
    fn is_needed_by(&self, tree: &Path) -> bool {
        let shows =
            |sign: &hook::Hunk| fs::read_to_string(tree.join(&sign.path)).is_ok_and(|it| sign.apply(&it).is_ok());
        self.hook.iter().all(|(_, hook)| !hook.signs.iter().any(shows))
    }

    fn edits_only(&self, folder: &str) -> bool {
        let is_inside =
            |hook: &hook::Hook| hook.choices.iter().flat_map(|it| &it.hunks).all(|it| it.path.starts_with(folder));
        self.hook.as_ref().is_some_and(|(_, hook)| is_inside(hook))
    }

    /// Returns a line for everything that does not fit, and adds what its demands define to `traits`.
    fn take(&self, changes: &mut Changes, traits: &mut String) -> String {
        let mut problems = String::new();
        for (path, bytes) in &self.files {
            if let Err(error) = changes.add(path, bytes) {
                problems += &format!("\n  {}: {error:#}", path.display());
            }
        }
        let Some((name, hook)) = &self.hook else { return problems };
        for choice in &hook.choices {
            let mut take = |hunk: &hook::Hunk| {
                if !choice.is_demand {
                    return changes.edit(&hunk.path, |text| hunk.apply(text));
                }
                hunk.demand(&changes.read(&hunk.path)?)?;
                traits.extend(hunk.definition().map(|(name, value)| format!("#define {}{name} {value}\n", TRAITS.1)));
                Ok(())
            };
            let misfit = |hunk: &hook::Hunk| {
                let error = take(hunk).err()?;
                Some(format!("\n  {}:{}: {}: {error:#}", name.display(), hunk.line, hunk.path.display()))
            };
            problems.extend(choice.hunks.iter().map(misfit).collect::<Option<String>>());
        }
        problems
    }
}

/// The files under `folder`, by their path in it.
fn files_in(listing: &Listing, folder: &Path, key: &mut Key) -> Listing {
    let mut files = Listing::new();
    for (name, bytes) in listing.iter().filter(|(name, _)| *name != Path::new("engine/README.md")) {
        if let Ok(path) = name.strip_prefix(folder) {
            key.add(name.as_os_str().as_encoded_bytes()).add(bytes);
            files.insert(path.to_owned(), bytes.clone());
        }
    }
    files
}

impl Series {
    /// The patches in `dir`, or else the built-in ones; with `formats`, for a tree that lacks the file formats.
    pub fn load(dir: Option<&Path>, formats: bool) -> Result<Self> {
        let listing = match dir {
            Some(dir) => read_listing(dir).with_context(|| format!("reading {}", dir.display()))?,
            None => {
                let files = BUILT_IN.find("**/*")?.filter_map(DirEntry::as_file);
                files.map(|file| (file.path().to_owned(), file.contents().into())).collect()
            }
        };
        let layers = [("formats/files", "formats"), ("engine", "hooks")];
        let (mut steps, mut key) = (Vec::new(), Key::default());
        for (files, hooks) in layers.into_iter().skip(usize::from(!formats)) {
            steps.push(Step { files: files_in(&listing, Path::new(files), &mut key), hook: None });
            for (name, bytes) in &listing {
                if name.parent() == Some(Path::new(hooks)) && name.extension().is_some_and(|end| end == "hook") {
                    key.add(name.as_os_str().as_encoded_bytes()).add(bytes);
                    let hook = str::from_utf8(bytes).map_err(anyhow::Error::from).and_then(hook::parse);
                    let hook = hook.with_context(|| format!("reading {}", name.display()))?;
                    let files = files_in(&listing, &name.with_extension("files"), &mut key);
                    steps.push(Step { files, hook: Some((name.clone(), hook)) });
                }
            }
        }
        steps.retain(|step| step.hook.is_some() || !step.files.is_empty());
        ensure!(!steps.is_empty(), "the patches hold no engine/ files and no hooks/*.hook");
        Ok(Self { steps, digest: key.short() })
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn has_rust(&self) -> bool {
        self.steps.iter().flat_map(|step| step.files.keys()).any(|path| path.extension().is_some_and(|it| it == "rs"))
    }

    /// The hook files, in the order they apply.
    pub fn hooks(&self) -> impl Iterator<Item = &Path> {
        self.steps.iter().filter_map(|step| Some(step.hook.as_ref()?.0.as_path()))
    }

    /// What the series would do to `tree`, which is left untouched. The error lists every step that does not fit.
    pub fn changes(&self, tree: &Path) -> Result<Changes> {
        self.changes_by(tree, |_| true)
    }

    /// The same for one build. A hook in Vulkan's backend that does not fit must not stop a build for another.
    pub fn changes_for(&self, tree: &Path, backend: Backend) -> Result<Changes> {
        self.changes_by(tree, |step| backend == Backend::Vulkan || !step.edits_only("ggml/src/ggml-vulkan"))
    }

    fn changes_by(&self, tree: &Path, is_wanted: impl Fn(&Step) -> bool) -> Result<Changes> {
        ensure!(tree.is_dir(), "{} is not a directory", tree.display());
        if self.is_in(tree) {
            let error = anyhow!("{} already has the engine's files", tree.display());
            return Err(hinted(error, "start from a clean checkout"));
        }
        let (mut changes, mut problems, mut traits) = (Changes::new(tree), String::new(), String::new());
        for step in self.steps.iter().filter(|step| is_wanted(step)) {
            if step.is_needed_by(tree) {
                problems += &step.take(&mut changes, &mut traits);
            } else {
                changes.set_aside.extend(step.hook.iter().map(|(name, _)| name.clone()));
            }
        }
        ensure!(problems.is_empty(), "the engine does not apply to {}:{problems}", tree.display());
        if !traits.is_empty() {
            let header = format!("// What the engine's hooks found in this tree.\n#pragma once\n\n{traits}");
            changes.add(Path::new(TRAITS.0), header.as_bytes()).context(TRAITS.0)?;
        }
        Ok(changes)
    }

    fn is_in(&self, tree: &Path) -> bool {
        let mut files = self.steps.iter().flat_map(|step| &step.files);
        files.any(|(path, bytes)| fs::read(tree.join(path)).is_ok_and(|found| found == **bytes))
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
