//! Short names for combinations of inputs.

use sha2::{Digest, Sha256};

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
