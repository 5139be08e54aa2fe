//! A pinned file on a model hub.

use crate::base::download::Expected;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// `organisation/name`.
    pub repo: String,
    pub revision: String,
    /// The path inside the repository.
    pub file: String,
    pub size: u64,
    pub sha256: String,
}

impl Source {
    /// The last component of `file`.
    pub fn name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    pub fn digest(&self) -> String {
        self.sha256.to_ascii_lowercase()
    }

    pub(super) fn expected<'a>(&'a self, digest: &'a str) -> Expected<'a> {
        Expected { name: self.name(), size: self.size, sha256: digest }
    }

    /// These fields become parts of paths and URLs, so each must be what it claims to be.
    pub fn validate(&self) -> Result<()> {
        let Self { repo, revision, file, size, sha256 } = self;
        check_names(repo, revision, file)?;
        ensure!(*size > 0, "the size of {file} is 0");
        ensure!(is_hex(sha256, 64), "the sha256 of {file} is {sha256:?}, not 64 hexadecimal digits");
        Ok(())
    }
}

pub(super) fn check_names(repo: &str, revision: &str, file: &str) -> Result<()> {
    let plain = |path: &str| path.split('/').all(|part| !matches!(part, "" | "." | ".."));
    ensure!(plain(repo) && repo.split('/').count() == 2, "repo {repo:?} is not of the form organisation/name");
    ensure!(plain(revision), "revision {revision:?} is not a commit id or a branch");
    ensure!(plain(file), "file {file:?} is not a path inside the repository");
    Ok(())
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
