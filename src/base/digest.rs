//! Short names for combinations of inputs.

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// Hashes a sequence of byte strings so that no two sequences run together.
#[derive(Clone, Default)]
pub struct Key(Sha256);

impl Key {
    pub fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    /// Ten hexadecimal digits.
    pub fn short(&self) -> String {
        hex::encode(&self.0.clone().finalize()[..5])
    }
}

/// The SHA-256 of a file, in hexadecimal.
pub fn of_file(path: &Path) -> Result<String> {
    let mut digest = Hashing::new(io::sink());
    let read = File::open(path).and_then(|mut file| io::copy(&mut file, &mut digest));
    read.map(|_| digest.finish()).with_context(|| format!("reading {}", path.display()))
}

/// A writer that also takes the SHA-256 of what passes through it.
pub struct Hashing<W>(W, Sha256);

impl<W> Hashing<W> {
    pub fn new(writer: W) -> Self {
        Self(writer, Sha256::new())
    }

    pub fn finish(self) -> String {
        hex::encode(self.1.finalize())
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&count| self.1.update(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
