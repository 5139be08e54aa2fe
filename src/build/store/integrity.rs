//! Whether a build's programs and libraries still have the bytes that were published.

use super::Build;
use crate::base::hint::hinted;
use crate::base::{digest, files};
use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const FILE: &str = "digests.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Digests {
    /// By each file's path in the build.
    sha256: BTreeMap<PathBuf, String>,
}

pub(super) fn record(dir: &Path) -> Result<()> {
    let digest = |path: PathBuf| Ok((path.strip_prefix(dir)?.to_owned(), digest::of_file(&path)?));
    let sha256 = programs(dir)?.into_iter().map(digest).collect::<Result<_>>()?;
    files::write_record(&dir.join(FILE), FORMAT, &Digests { sha256 })
}

fn programs(dir: &Path) -> Result<Vec<PathBuf>> {
    Ok(files::entries(&dir.join("bin"))?.into_iter().filter(|path| !path.is_symlink() && path.is_file()).collect())
}

impl Build {
    /// It reads every byte. Of a build that was stored without digests, only a file that is cut short can be told.
    pub fn require_whole(&self) -> Result<()> {
        let damaged = match files::read_record::<Digests>(&self.dir.join(FILE), FORMAT) {
            Ok(Digests { sha256 }) => (sha256.into_iter().map(|(path, sha256)| (self.dir.join(path), sha256)))
                .find_map(|(path, sha256)| (digest::of_file(&path).ok() != Some(sha256)).then_some(path)),
            Err(_) => programs(&self.dir)?.into_iter().find(|path| is_cut_short(path).unwrap_or(true)),
        };
        let Some(path) = damaged else { return Ok(()) };
        let error =
            anyhow!("{} of build {} is damaged", path.file_name().unwrap_or_default().display(), self.manifest.id);
        Err(hinted(error, "`ambient-engine build` makes it again, and `ambient-engine import` restores an export"))
    }
}

/// An ELF file ends with its table of sections, whose place and size its header gives.
fn is_cut_short(path: &Path) -> Result<bool> {
    let (mut file, mut magic, mut header) = (File::open(path)?, [0; 4], [0; 64]);
    file.read_exact(&mut magic)?;
    if &magic != b"\x7fELF" {
        return Ok(false);
    }
    file.read_exact_at(&mut header, 0)?;
    let table = u64::from_le_bytes(*header[40..].first_chunk().context("the header has 64 bytes")?);
    let [size, count] = [58, 60].map(|at| u64::from(u16::from_le_bytes([header[at], header[at + 1]])));
    Ok(file.metadata()?.len() < table.saturating_add(size * count))
}
