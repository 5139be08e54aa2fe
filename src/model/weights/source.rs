//! A pinned file on a model hub.

use crate::base::download::Expected;
use crate::base::hint::hinted;
use crate::model::gguf::SplitName;
use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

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
    /// The files that follow `file`, if it is the first part of a split model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub size: u64,
    pub sha256: String,
}

impl Source {
    /// The last component of `file`.
    pub fn name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// The file's SHA-256, or for a split model the SHA-256 of its parts' digests.
    pub fn digest(&self) -> String {
        let all =
            self.later_parts.iter().fold(self.sha256.clone(), |all, part| all + &part.sha256).to_ascii_lowercase();
        if self.later_parts.is_empty() { all } else { hex::encode(Sha256::digest(all)) }
    }

    /// Of all parts.
    pub fn bytes(&self) -> u64 {
        self.later_parts.iter().fold(self.size, |sum, part| sum.saturating_add(part.size))
    }

    /// Each file as a source of its own.
    pub(super) fn files(&self) -> Vec<Self> {
        let (first, split) = (Self { later_parts: Vec::new(), ..self.clone() }, SplitName::of(&self.file));
        let later = (2..).zip(self.later_parts.clone()).filter_map(|(number, Part { size, sha256 })| {
            Some(Self { file: split.as_ref()?.part(number), size, sha256, ..first.clone() })
        });
        [first.clone()].into_iter().chain(later).collect()
    }

    pub(super) fn expected<'a>(&'a self, digest: &'a str) -> Expected<'a> {
        Expected { name: self.name(), size: self.size, sha256: digest }
    }

    /// These fields become parts of paths and URLs, so each must be what it claims to be.
    pub fn validate(&self) -> Result<()> {
        let Self { repo, revision, file, later_parts, .. } = self;
        check_names(repo, revision, file)?;
        let (number, count) = SplitName::of(file).map_or((1, 1), |split| (split.number, split.count));
        if (number, count) != (1, later_parts.len() as u64 + 1) {
            let error = anyhow!("{file} is part {number} of {count}, and `later_parts` lists {}", later_parts.len());
            return Err(hinted(error, "pin the first part and list the others, as `fetch-weights REPO FILE` does"));
        }
        for Self { file, size, sha256, .. } in self.files() {
            ensure!(size > 0, "the size of {file} is 0");
            ensure!(is_hex(&sha256, 64), "the sha256 of {file} is {sha256:?}, not 64 hexadecimal digits");
        }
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
