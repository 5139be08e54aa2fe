//! The beginning of a download, kept between runs.

use super::content;
use crate::base::files;
use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// A file that only grows, with the running digest of its bytes.
pub struct Partial {
    path: PathBuf,
    file: File,
    hasher: Sha256,
    len: u64,
}

impl Partial {
    pub fn open(path: &Path, final_size: u64) -> Result<Self> {
        let file = files::open_or_create(path)?;
        let mut partial = Self { path: path.to_owned(), len: file.metadata()?.len(), file, hasher: Sha256::new() };
        if partial.len > final_size {
            partial.clear()?;
        }
        partial.hasher = content::hash(path)?;
        Ok(partial)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn digest(&self) -> String {
        hex::encode(self.hasher.clone().finalize())
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).with_context(|| format!("writing {}", self.path.display()))?;
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
        Ok(())
    }

    pub fn clear(&mut self) -> Result<()> {
        self.file.set_len(0).with_context(|| format!("emptying {}", self.path.display()))?;
        (self.hasher, self.len) = (Sha256::new(), 0);
        Ok(())
    }

    pub fn finish(self, destination: &Path) -> Result<()> {
        let renamed = self.file.sync_all().and_then(|()| fs::rename(&self.path, destination));
        renamed.with_context(|| format!("saving {}", destination.display()))
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if self.len == 0 {
            // An empty file that cannot be removed harms nothing.
            let _ = fs::remove_file(&self.path);
        }
    }
}
