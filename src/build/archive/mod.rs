//! A build as one file, for another machine: a zstd tarball whose first member lists the others with their digests.

mod export;
mod import;
mod licences;
pub mod read;

pub use export::export;
pub use import::{Checks, import};

use super::store::{Manifest, Provenance};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const EXTENSION: &str = "tar.zst";
const CONTENTS: &str = "contents.json";
const FORMAT: u32 = 1;
/// All else in a build's directory is this machine's own: its verdict, its hold and what it has cached.
const TRAVELLING: [&str; 6] = ["bin", "licenses", "LICENSE", "LICENSE.llama.cpp", "NOTICE", "page.json"];

#[derive(Serialize, Deserialize)]
pub struct Contents {
    format: u32,
    /// The processor's kind, as in `x86_64`.
    machine: String,
    manifest: Manifest,
    provenance: Option<Provenance>,
    /// By their paths in the build.
    members: BTreeMap<String, Member>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Member {
    File {
        size: u64,
        sha256: String,
    },
    /// The name of another member in its directory.
    Link(String),
}

impl Contents {
    fn bytes(&self) -> u64 {
        self.members.values().map(Member::bytes).fold(0, u64::saturating_add)
    }
}

impl Member {
    fn bytes(&self) -> u64 {
        if let Self::File { size, .. } = self { *size } else { 0 }
    }
}
