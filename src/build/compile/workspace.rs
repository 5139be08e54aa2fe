//! A patched tree and its object files, kept so that the next build starts from them.

use super::page::{self, Page};
use crate::base::files::{self, Lock};
use crate::base::home::Home;
use crate::build::patch::Changes;
use crate::build::store::Manifest;
use crate::build::upstream::source_files;
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const STAMP_FORMAT: u32 = 1;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Workspace {
    pub root: PathBuf,
}

/// Which build's files `src/` holds. Absent while they are being replaced.
#[derive(serde::Serialize, serde::Deserialize)]
struct Stamp {
    id: String,
}

impl Workspace {
    pub fn of(home: &Home, build: &Manifest) -> Self {
        Self { root: home.work().join(build.workspace()) }
    }

    pub fn source(&self) -> PathBuf {
        self.root.join("src")
    }

    pub fn objects(&self) -> PathBuf {
        self.root.join("build")
    }

    pub fn log(&self) -> PathBuf {
        self.root.join("build.log")
    }

    /// Ninja's names for the objects that these files of the tree go into. It must have been configured.
    pub(super) fn objects_of(&self, files: &[PathBuf]) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Compilation {
            file: PathBuf,
            command: String,
        }
        let sources: Vec<_> = files.iter().map(|file| self.source().join(file)).collect();
        // A unity build compiles a generated file that includes several sources.
        let merges_one = |file: &Path| {
            let text = file.starts_with(self.objects()).then(|| fs::read_to_string(file).ok()).flatten();
            text.is_some_and(|text| sources.iter().any(|source| text.contains(&*source.to_string_lossy())))
        };
        let all: Vec<Compilation> = serde_json::from_slice(&fs::read(self.objects().join("compile_commands.json"))?)?;
        let wanted = all.iter().filter(|it| sources.contains(&it.file) || merges_one(&it.file));
        let object = |it: &Compilation| shlex::Shlex::new(&it.command).skip_while(|word| word != "-o").nth(1);
        wanted.map(|it| object(it).with_context(|| format!("{} has no object", it.file.display()))).collect()
    }

    fn stamp(&self) -> PathBuf {
        self.root.join("source.json")
    }

    pub fn lock(&self) -> Result<Lock> {
        Lock::acquire(&files::lock_path(&self.root), &self.root.display().to_string())
    }

    pub fn holds(&self, id: &str) -> bool {
        files::read_record::<Stamp>(&self.stamp(), STAMP_FORMAT).is_ok_and(|stamp| stamp.id == id)
    }

    /// Makes `src/` equal to `tree` with `changes` and `page`. Files that already are keep their times, and so their objects.
    pub(super) fn mirror(&self, tree: &Path, changes: &Changes, page: Option<&Page>, id: &str) -> Result<()> {
        files::remove_file(&self.stamp())?;
        let source = self.source();
        fs::create_dir_all(&source).with_context(|| format!("creating {}", source.display()))?;
        let patched = changes.files().map(|(path, bytes)| (path.to_owned(), bytes));
        let laid_over: BTreeMap<_, _> = patched.chain(page.into_iter().flat_map(Page::files)).collect();
        let changed: BTreeSet<PathBuf> = laid_over.keys().cloned().collect();
        let unchanged = &source_files(tree)? - &changed;
        for stale in &(&source_files(&source)? - &unchanged) - &changed {
            files::remove_file(&source.join(stale))?;
        }
        // llama.cpp takes this directory to mean that the page is compressed, even when it is empty.
        files::remove_tree(&source.join(page::EMBEDDED).join("_gzip"))?;
        for (path, bytes) in &laid_over {
            if differs(&source.join(path), bytes) {
                files::write_atomically(&source.join(path), bytes)?;
            }
        }
        for path in unchanged {
            let (from, to) = (tree.join(&path), source.join(&path));
            if differs(&to, &fs::read(&from).with_context(|| format!("reading {}", from.display()))?) {
                files::create_parent(&to)?;
                files::remove_file(&to)?;
                fs::copy(&from, &to).with_context(|| format!("writing {}", to.display()))?;
            }
        }
        files::write_record(&self.stamp(), STAMP_FORMAT, &Stamp { id: id.to_owned() })
    }
}

fn differs(path: &Path, bytes: &[u8]) -> bool {
    fs::read(path).map_or(true, |found| found != bytes)
}
