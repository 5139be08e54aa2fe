//! How a build was asked for, so that a later release can make its like.

use super::{Build, MANIFEST, MANIFEST_FORMAT, Manifest};
use crate::base::{files, host};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// The commit and the engine's digest of each tree in release 0.1.0, which recorded no provenance.
const FIRST_RELEASE: [(&str, &str); 2] = [
    ("7dffb158de30ebb8ef9d64f33c6b0b2d7c1e6313", "d899514503"),
    ("4df29be4f4c3673f428170fda944a5b19f743bb8", "55ff3f7fb5"),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// Whether the engine came from `--patches` and was not the release's.
    pub own_engine: bool,
    /// Whether the tree came from `--src`, `--pins` or `update` and was not the release's.
    pub own_tree: bool,
    pub portable: bool,
    pub extra_targets: Vec<String>,
    /// The nvcc that the user chose.
    pub nvcc: Option<PathBuf>,
    pub managed: bool,
}

/// All of `manifest.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    #[serde(flatten)]
    pub manifest: Manifest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

impl Build {
    /// `None` for a build that has none on record and is not known as a release's.
    pub fn provenance(&self) -> Option<Provenance> {
        let stored: Stored = files::read_record(&self.dir.join(MANIFEST), MANIFEST_FORMAT).ok()?;
        stored.provenance.or_else(|| self.infer_provenance())
    }

    fn infer_provenance(&self) -> Option<Provenance> {
        let Manifest { engine, commit, cpu_features, .. } = &self.manifest;
        let (pinned, _) = FIRST_RELEASE.into_iter().find(|(_, digest)| engine.as_deref() == Some(digest))?;
        let programs = files::entries(&self.dir.join("bin")).ok()?;
        let names = programs.iter().filter_map(|path| path.file_name()?.to_str());
        let extra_targets = names.filter(|name| !name.contains(".so") && !super::PROGRAMS.contains(name));
        Some(Provenance {
            own_tree: commit != pinned,
            portable: *cpu_features == host::portable_features() && *cpu_features != host::cpu_features().ok()?,
            extra_targets: extra_targets.map(String::from).collect(),
            ..Provenance::default()
        })
    }
}
