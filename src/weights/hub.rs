//! The Hugging Face hub, configured by the variables that its own clients read.

use super::Source;
use crate::download::{self, Download, Refused};
use crate::hint::hinted;
use crate::host;
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};

pub fn download(source: &Source, destination: &Path) -> Result<()> {
    let Source { repo, revision, file, .. } = source;
    // Only `resolve` addresses are used, which every mirror serves.
    let segments = repo.split('/').chain(["resolve", revision]).chain(file.split('/'));
    let url = download::address("HF_ENDPOINT", "https://huggingface.co", segments)?;
    let (token, digest) = (token(), source.digest());
    let download = Download { url, token: token.as_deref(), expected: source.expected(&digest) };
    download.save(destination).map_err(|error| {
        let status = error.chain().find_map(|cause| cause.downcast_ref::<Refused>()).map(|refused| refused.0.as_u16());
        let hint = match status {
            Some(401 | 403) if token.is_some() => format!("check that HF_TOKEN is valid and has access to {repo}"),
            Some(401 | 403) => format!("{repo} may be gated or private: request access on the hub, and set HF_TOKEN"),
            Some(404) => format!("check that {repo} has {file} at {revision}; a mirror in HF_ENDPOINT may lack it"),
            Some(429) => "set HF_TOKEN, which raises the rate limit, or try later".to_owned(),
            _ => format!("or copy the file to {} yourself, and run this again", destination.display()),
        };
        hinted(error, hint)
    })
}

/// Where the hub's own clients would have put the file.
pub fn cached(source: &Source) -> Vec<PathBuf> {
    let cache = host::variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(hub_home()?.join("hub")));
    let repo = cache.map(|cache| cache.join(format!("models--{}", source.repo.replace('/', "--"))));
    let places = |repo: PathBuf| {
        [repo.join("blobs").join(source.digest()), repo.join("snapshots").join(&source.revision).join(&source.file)]
    };
    repo.into_iter().flat_map(places).collect()
}

fn hub_home() -> Option<PathBuf> {
    host::variable("HF_HOME").map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("huggingface")))
}

fn token() -> Option<String> {
    host::variable("HF_TOKEN").or_else(|| {
        let path = host::variable("HF_TOKEN_PATH").map(PathBuf::from).or_else(|| Some(hub_home()?.join("token")))?;
        let saved = fs::read_to_string(path).ok()?;
        Some(saved.trim_start_matches('\u{feff}').trim().to_owned()).filter(|token| !token.is_empty())
    })
}
