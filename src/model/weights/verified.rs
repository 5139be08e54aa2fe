//! Notes of which file had which digest, so that gigabytes are hashed once.

use super::Source;
use crate::base::files;
use crate::base::home::Home;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const FORMAT: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
struct Note {
    path: PathBuf,
    size: u64,
    modified: SystemTime,
}

impl Note {
    fn of(path: &Path) -> Result<Self> {
        let file = fs::metadata(path).with_context(|| format!("reading {}", path.display()))?;
        Ok(Self { path: path.to_owned(), size: file.len(), modified: file.modified()? })
    }
}

fn note_path(home: &Home, source: &Source) -> PathBuf {
    home.weights().join("verified").join(source.digest() + ".json")
}

/// Notes that `path` has just been seen to have the digest of `source`.
pub fn record(home: &Home, source: &Source, path: &Path) -> Result<()> {
    files::write_record(&note_path(home, source), FORMAT, &Note::of(path)?)
}

/// Where the file was when it was verified, whatever has happened to it since.
pub(super) fn last_seen(home: &Home, source: &Source) -> Option<PathBuf> {
    files::read_record(&note_path(home, source), FORMAT).ok().map(|note: Note| note.path)
}

/// The file that was verified for `source`, unless it has changed since.
pub fn lookup(home: &Home, source: &Source) -> Option<PathBuf> {
    let note: Note = files::read_record(&note_path(home, source), FORMAT).ok()?;
    (note.size == source.size && Note::of(&note.path).ok()? == note).then_some(note.path)
}
