//! Pinned llama.cpp trees, and pristine copies of them.

mod archive;
mod git;
mod program;

use crate::base::files::{self, Lock};
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::base::progress::say;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

const BUILT_IN: &str = include_str!("../../../UPSTREAM");

/// One table of `UPSTREAM`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    #[serde(skip)]
    pub name: String,
    pub repository: String,
    pub commit: String,
    /// llama.cpp counts commits for its version, which a shallow fetch cannot do.
    #[serde(default)]
    pub build_number: u32,
    /// Whether `patches/formats` is applied to this tree.
    #[serde(default)]
    pub formats: bool,
    archive: Option<archive::Archive>,
}

impl Pin {
    /// The pin called `name` in the file `pins`, or else in the built-in `UPSTREAM`.
    pub fn named(name: &str, pins: Option<&Path>) -> Result<Self> {
        let Some(path) = pins else { return Self::parse(name, BUILT_IN) };
        let text = fs::read_to_string(path).map_err(anyhow::Error::from);
        text.and_then(|text| Self::parse(name, &text)).with_context(|| format!("reading {}", path.display()))
    }

    fn parse(name: &str, text: &str) -> Result<Self> {
        let mut pins: BTreeMap<String, Self> = toml::from_str(text)?;
        ensure!(!pins.is_empty(), "it has no pins");
        let names = pins.keys().cloned().collect::<Vec<_>>().join(", ");
        let pin = pins.remove(name).with_context(|| format!("there is no upstream called {name:?}"));
        let pin = pin.hint(format!("choose one of {names}"))?;
        let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        ensure!(is_word, "the name {name:?} may hold only letters, digits, - and _");
        ensure!(is_hex(&pin.commit, 40), "the commit of {name} is not a full id of 40 hexadecimal digits");
        let digest_is_whole = pin.archive.as_ref().is_none_or(|archive| is_hex(&archive.sha256, 64));
        ensure!(digest_is_whole, "the archive of {name} needs a sha256 of 64 hexadecimal digits");
        Ok(Self { name: name.to_owned(), ..pin })
    }

    /// The same repository at a branch, a tag or a full commit id, or else at its default branch.
    pub fn moved_to(&self, reference: Option<&str>) -> Result<Self> {
        let commit = match reference.map(str::to_lowercase).filter(|id| is_hex(id, 40)) {
            Some(commit) => commit,
            None => git::look_up(&self.repository, reference.unwrap_or("HEAD"))?,
        };
        Ok(if commit == self.commit {
            self.clone()
        } else {
            Self { commit, build_number: 0, archive: None, ..self.clone() }
        })
    }

    pub fn is_fetched(&self, home: &Home) -> bool {
        home.sources().join(&self.commit).is_dir()
    }

    /// The unmodified tree, fetched if this is the first time.
    pub fn pristine(&self, home: &Home) -> Result<PathBuf> {
        let tree = home.sources().join(&self.commit);
        if tree.is_dir() {
            return Ok(tree);
        }
        let _lock = Lock::acquire(&files::lock_path(&tree), &format!("the {} source", self.name))?;
        if !tree.is_dir() {
            self.fetch(&tree)?;
        }
        Ok(tree)
    }

    fn fetch(&self, tree: &Path) -> Result<()> {
        say!("Fetching {} at {}", self.repository, &self.commit[..9]);
        let step = format!("fetching the {} source", self.name);
        let error = match files::publish_dir(tree, |dir| git::check_out(&self.repository, &self.commit, dir)) {
            Err(error) if error.is::<git::HostFailure>() => error,
            outcome => return outcome.context(step),
        };
        let Some(archive) = &self.archive else {
            let hint = "check the network, pass a checkout of your own with --src, \
                or use --upstream mainline, which needs no git host";
            return Err(hinted(error, hint).context(Unobtainable(step)));
        };
        say!("Git failed ({error:#}); taking the same commit from {} on the Python package index", archive.file);
        files::require_space(tree, archive.size, &archive.file)?;
        match archive.unpack_as(tree) {
            Err(error) if !files::is_disk_full(&error) => Err(error.context(Unobtainable(step))),
            outcome => outcome.context(step),
        }
    }
}

/// The step that failed, when the fault lies with the hosts or the way to them and not with this machine's disk.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unobtainable(String);

/// The files of a tree, less what a working checkout gathers: git's data, build directories and environments.
pub fn source_files(tree: &Path) -> Result<BTreeSet<PathBuf>> {
    let is_clutter = |entry: &DirEntry| {
        let marks = |name| entry.file_type().is_dir() && entry.path().join(name).exists();
        entry.file_name() == ".git"
            || entry.file_name() == "node_modules"
            || marks("CMakeCache.txt")
            || marks("pyvenv.cfg")
    };
    let mut found = BTreeSet::new();
    for entry in WalkDir::new(tree).min_depth(1).into_iter().filter_entry(|entry| !is_clutter(entry)) {
        let path = entry?.into_path();
        if path.is_file() {
            found.insert(path.strip_prefix(tree)?.to_owned());
        }
    }
    Ok(found)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fork_takes_no_formats() {
        let formats = ["prism", "mainline", "base", "current"].map(|name| Pin::named(name, None).unwrap().formats);
        assert_eq!(formats, [false, true, true, true]);
    }

    #[test]
    fn a_short_commit_id_is_refused() {
        let error = Pin::parse("mine", "\u{feff}[mine]\r\nrepository = 'x'\r\ncommit = '7dffb15'\r\n").unwrap_err();
        assert!(error.to_string().contains("not a full id"), "{error}");
    }
}
