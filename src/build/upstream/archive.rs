//! A tree vendored in a Python source distribution, for machines that cannot reach the git host.

use crate::base::download::{self, Download, Expected};
use crate::base::files;
use crate::base::hint::Hint;
use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use reqwest::Url;
use serde::Deserialize;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    package: String,
    pub file: String,
    pub size: u64,
    pub sha256: String,
    /// Where the tree lies inside the archive.
    directory: PathBuf,
}

/// A package's page on the index.
#[derive(Deserialize)]
struct Listing {
    files: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    filename: String,
    url: String,
}

impl Archive {
    pub fn unpack_as(&self, tree: &Path) -> Result<()> {
        let saved = files::with_suffix(tree, ".tar.gz");
        let expected = Expected { name: &self.file, size: self.size, sha256: &self.sha256 };
        if download::verify(&saved, expected).is_err() {
            let url = self.address().hint("PIP_INDEX_URL chooses another package index")?;
            Download { url, token: None, expected }.save(&saved)?;
        }
        files::publish_dir(tree, |dir| self.extract(&saved, dir).with_context(|| format!("unpacking {}", self.file)))?;
        Ok(fs::remove_file(saved)?)
    }

    fn address(&self) -> Result<Url> {
        let index = download::address("PIP_INDEX_URL", "https://pypi.org/simple", [self.package.as_str(), ""])?;
        let (Listing { files }, base) = download::json(&index, "application/vnd.pypi.simple.v1+json")?;
        let link = files.into_iter().find(|link| link.filename == self.file);
        let link = link.with_context(|| format!("the index does not list {}", self.file))?.url;
        // A private index's password goes with links that stay on it.
        let base = if base.origin() == index.origin() && base.path() == index.path() { index } else { base };
        Ok(base.join(&link)?)
    }

    fn extract(&self, saved: &Path, dir: &Path) -> Result<()> {
        for entry in tar::Archive::new(GzDecoder::new(File::open(saved)?)).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            let Ok(inside) = path.strip_prefix(&self.directory) else { continue };
            let is_plain = inside.components().all(|part| matches!(part, Component::Normal(name) if name != ".git"));
            if is_plain && entry.header().entry_type().is_file() {
                let destination = dir.join(inside);
                files::create_parent(&destination)?;
                entry.unpack(destination)?;
            }
        }
        ensure!(!files::entries(dir)?.is_empty(), "it has no {}", self.directory.display());
        Ok(())
    }
}
