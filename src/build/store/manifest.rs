//! What a build was made from.

use crate::build::backend::Backend;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// `manifest.json` in a build's directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub id: String,
    /// Seconds since the Unix epoch.
    pub created: u64,
    /// The name of a pin in `UPSTREAM`: `prism`, `mainline` or `current`.
    pub upstream: String,
    /// The pin's commit, or `local-` and a digest of the tree given with `--src`.
    pub commit: String,
    /// The digest of the patches; `None` for a stock build.
    pub engine: Option<String>,
    pub backend: Backend,
    /// CUDA compute capabilities with native code, as in 86.
    pub architectures: Vec<u32>,
    /// The `/proc/cpuinfo` flags that the compiled code may use.
    pub cpu_features: Vec<String>,
    /// The host compiler's version line.
    pub compiler: String,
    /// nvcc's version, as in `12.4.131`.
    pub cuda: Option<String>,
    /// CMake options that the user added, such as `GGML_CUDA_FA_ALL_QUANTS`.
    pub defines: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

/// How a build was asked for, so that a later release can make its like.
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

impl Manifest {
    /// The name of the directory under `work/` where the build was compiled.
    pub fn workspace(&self) -> &str {
        workspace_of(&self.id)
    }

    /// Whether the build reads PTQ1_0, PQ2_0 and the Hadamard keys. Stock mainline does not.
    pub fn reads_ternary(&self) -> bool {
        self.engine.is_some() || self.upstream == "prism"
    }

    /// Whether it applies the rotation, to the types that it knows.
    pub fn rotates(&self) -> bool {
        self.reads_ternary() || self.upstream == "current"
    }
}

/// An id ends with a digest of the build's files; the rest names its settings.
pub(super) fn workspace_of(id: &str) -> &str {
    id.rsplit_once('-').map_or(id, |(settings, _)| settings)
}
