//! Whether some bytes are the expected file, and if not, what they are.

use super::{CHUNK, Expected};
use crate::base::progress::Progress;
use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Bytes enough to recognise an impostor.
pub const HEAD: u64 = 256;

/// Judges a file by its first bytes and, where known, its length.
pub fn check_start(expected: Expected, head: &[u8], length: Option<u64>) -> Result<()> {
    let text = String::from_utf8_lossy(head).to_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if text.starts_with("<!doctype html") || text.starts_with("<html") {
        bail!("it is an HTML page, not {}", expected.name);
    }
    if text.starts_with("version https://git-lfs") {
        bail!("it is a Git LFS pointer, not {} itself", expected.name);
    }
    match length {
        Some(length) if length != expected.size => bail!("it has {length} bytes, not the expected {}", expected.size),
        _ => Ok(()),
    }
}

/// Checks a file on disk, cheapest test first.
pub fn verify(path: &Path, expected: Expected) -> Result<()> {
    let file = File::open(path)?;
    let (length, mut head) = (file.metadata()?.len(), Vec::new());
    file.take(HEAD).read_to_end(&mut head)?;
    check_start(expected, &head, Some(length))?;
    let found = hex::encode(hash(path)?.finalize());
    ensure!(found == expected.sha256, "its sha256 is {found}, not {}", expected.sha256);
    Ok(())
}

pub fn hash(path: &Path) -> Result<Sha256> {
    let mut file = File::open(path).with_context(|| format!("opening {}", path.display()))?;
    let mut progress = Progress::bytes(&format!("Checking {}", path.file_name().unwrap_or_default().display()));
    let (total, mut done) = (file.metadata()?.len(), 0);
    let (mut hasher, mut chunk) = (Sha256::new(), vec![0; CHUNK]);
    loop {
        let count = file.read(&mut chunk).with_context(|| format!("reading {}", path.display()))?;
        if count == 0 {
            return Ok(hasher);
        }
        hasher.update(&chunk[..count]);
        done += count as u64;
        progress.set(done, total);
    }
}
