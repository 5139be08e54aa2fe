//! Edits to a tree, held in memory until all of them are known to fit.

use crate::base::files;
use anyhow::{Context, Result, ensure};
use git2::build::TreeUpdateBuilder;
use git2::{DiffFormat, DiffOptions, FileMode, Repository};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Changes {
    tree: PathBuf,
    files: BTreeMap<PathBuf, Change>,
    /// The hooks that the tree does not need.
    pub set_aside: Vec<PathBuf>,
}

struct Change {
    /// `None` for a new file.
    before: Option<Vec<u8>>,
    after: Vec<u8>,
}

impl Changes {
    /// No changes yet.
    pub fn new(tree: &Path) -> Self {
        Self { tree: tree.to_owned(), files: BTreeMap::new(), set_aside: Vec::new() }
    }

    /// Each changed file's path in the tree, and its new content.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.files.iter().map(|(path, change)| (path.as_path(), change.after.as_slice()))
    }

    pub(super) fn add(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let is_taken = self.files.contains_key(path) || self.tree.join(path).symlink_metadata().is_ok();
        ensure!(!is_taken, "our file would overwrite one that the tree has");
        self.files.insert(path.to_owned(), Change { before: None, after: bytes.to_vec() });
        Ok(())
    }

    /// A file as the changes so far leave it.
    pub(super) fn read(&self, path: &Path) -> Result<String> {
        match self.files.get(path) {
            Some(change) => Ok(String::from_utf8(change.after.clone())?),
            None => Ok(fs::read_to_string(self.tree.join(path))?),
        }
    }

    pub(super) fn edit(&mut self, path: &Path, edit: impl FnOnce(&str) -> Result<String>) -> Result<()> {
        let text = self.read(path)?;
        let after = edit(&text)?.into_bytes();
        let before = self.files.remove(path).map_or(Some(text.into_bytes()), |earlier| earlier.before);
        self.files.insert(path.to_owned(), Change { before, after });
        Ok(())
    }

    /// Writes the changes into the tree they were made for, putting back what it can if a write fails.
    pub fn write(&self) -> Result<()> {
        for (written, (path, change)) in self.files.iter().enumerate() {
            let Err(error) = files::write_atomically(&self.tree.join(path), &change.after) else { continue };
            for (path, change) in self.files.iter().take(written) {
                let path = self.tree.join(path);
                let undone = match &change.before {
                    Some(bytes) => files::write_atomically(&path, bytes),
                    None => fs::remove_file(&path).map_err(Into::into),
                };
                undone.with_context(|| format!("{error:#}; and {} could not be put back", path.display()))?;
            }
            return Err(error);
        }
        Ok(())
    }

    /// The changes as one diff for `git apply`.
    pub fn diff(&self) -> Result<Vec<u8>> {
        let scratch = tempfile::tempdir()?;
        let repository = Repository::init_bare(scratch.path())?;
        let empty = repository.find_tree(repository.treebuilder(None)?.write()?)?;
        let (mut before, mut after) = (TreeUpdateBuilder::new(), TreeUpdateBuilder::new());
        for (path, change) in &self.files {
            if let Some(bytes) = &change.before {
                before.upsert(path, repository.blob(bytes)?, FileMode::Blob)?;
            }
            after.upsert(path, repository.blob(&change.after)?, FileMode::Blob)?;
        }
        let before = repository.find_tree(before.create_updated(&repository, &empty)?)?;
        let after = repository.find_tree(after.create_updated(&repository, &empty)?)?;
        let diff =
            repository.diff_tree_to_tree(Some(&before), Some(&after), Some(DiffOptions::new().show_binary(true)))?;
        let mut text = Vec::new();
        diff.print(DiffFormat::Patch, |_, _, line| {
            if matches!(line.origin(), ' ' | '+' | '-') {
                text.push(line.origin() as u8);
            }
            text.extend(line.content());
            true
        })?;
        Ok(text)
    }
}
