//! Model files: where they come from, and proof that the local copy is the pinned one.

mod source;
pub mod verified;

pub use source::Source;

use crate::hint::Hint;
use crate::home::Home;
use anyhow::{Context, Result};
use std::path::PathBuf;

/// The verified local copy of `source`. Makes no request and hashes nothing.
pub fn locate(home: &Home, source: &Source) -> Result<PathBuf> {
    source.validate()?;
    verified::lookup(home, source)
        .with_context(|| format!("{} has not been fetched, or has changed since", source.name()))
        .hint("run `ambient-engine fetch-weights`, with the same --profile")
}
