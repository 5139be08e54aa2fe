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

/// One file of a model, with the place of its note.
pub(super) struct Pin {
    pub source: Source,
    note: PathBuf,
}

impl Pin {
    /// Two split models may share a part, which must lie beside the others of each. So notes go by the whole's digest.
    pub fn all_of(home: &Home, model: &Source) -> Vec<Self> {
        let pin = |(number, source)| {
            let part = if number == 1 { String::new() } else { format!("-{number}") };
            Self { source, note: home.weights().join("verified").join(format!("{}{part}.json", model.digest())) }
        };
        (1..).zip(model.files()).map(pin).collect()
    }

    /// Notes that `path` has just been seen to have the pinned digest.
    pub fn record(&self, path: &Path) -> Result<()> {
        files::write_record(&self.note, FORMAT, &Note::of(path)?)
    }

    /// Where the file was when it was verified, whatever has happened to it since.
    pub fn last_seen(&self) -> Option<PathBuf> {
        files::read_record(&self.note, FORMAT).ok().map(|note: Note| note.path)
    }

    /// The file that was verified, unless it has changed since.
    pub fn lookup(&self) -> Option<PathBuf> {
        let note: Note = files::read_record(&self.note, FORMAT).ok()?;
        (note.size == self.source.size && Note::of(&note.path).ok()? == note).then_some(note.path)
    }
}

/// The model's first file, if that and any later parts beside it are as they were verified.
pub(super) fn lookup(home: &Home, model: &Source) -> Option<PathBuf> {
    let pins = Pin::all_of(home, model);
    let first = pins[0].lookup()?;
    pins[1..].iter().all(|pin| pin.lookup() == Some(first.with_file_name(pin.source.name()))).then_some(first)
}
