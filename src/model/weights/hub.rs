//! The Hugging Face hub: what a file there is, its bytes, and the cache that the hub's own clients keep.

use super::{Source, access, source};
use crate::base::download::{self, Download, Refused};
use crate::base::hint::{Hint, hinted};
use anyhow::{Context, Result, anyhow};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use std::path::{Path, PathBuf};

const COMMIT_HEADER: &str = "x-repo-commit";

pub fn download(source: &Source, destination: &Path) -> Result<()> {
    let Source { repo, revision, file, .. } = source;
    let by_hand = format!("or copy the file to {} yourself, and run this again", destination.display());
    let (url, digest) = (access::address(repo, revision, file).hint(&by_hand)?, source.digest());
    let expected = source.expected(&digest);
    access::with_token(|token| Download { url: url.clone(), token, expected }.save(destination)).map_err(|error| {
        let hint = access::remedy(&error, repo).unwrap_or_else(|| match access::status(&error) {
            Some(404) => format!("check that {repo} has {file} at {revision}; a mirror in HF_ENDPOINT may lack it"),
            _ => by_hand,
        });
        hinted(error, hint)
    })
}

/// Pins what `file` is now, at a branch, a tag or a commit.
pub fn look_up(repo: &str, revision: &str, file: &str) -> Result<Source> {
    let url = access::address(repo, revision, file)?;
    let ask = |token: Option<&str>| {
        let (status, headers) = download::head(&url, token, COMMIT_HEADER)?;
        if !status.is_client_error() {
            return Ok((status, headers));
        }
        Err(anyhow!(Refused(status)).context(match text(&headers, "x-error-code") {
            Some("GatedRepo") => format!("{repo} is gated"),
            Some("RepoNotFound") => format!("there is no repository {repo}, or it is private"),
            Some("RevisionNotFound") => format!("{repo} has no revision {revision}"),
            Some("EntryNotFound") => format!("{repo} has no file {file} at {revision}"),
            _ => format!("looking up {file} in {repo}"),
        }))
    };
    let (status, headers) = access::with_token(ask).map_err(|error| match access::remedy(&error, repo) {
        Some(remedy) => hinted(error, remedy),
        None if access::status(&error) == Some(404) => {
            hinted(error, "copy the names from the repository's page; letter case and folders count")
        }
        None => error,
    })?;
    read_pin(repo, file, status, &headers)
        .hint("download the file yourself, and give it to `ambient-engine launch --model`")
}

fn read_pin(repo: &str, file: &str, status: StatusCode, headers: &HeaderMap) -> Result<Source> {
    // A mirror may serve the file itself. A redirect's own tag and length are not the file's.
    let of_file = |linked, own| text(headers, linked).or(text(headers, own).filter(|_| status.is_success()));
    let commit = text(headers, COMMIT_HEADER).filter(|commit| source::is_hex(commit, 40));
    let commit =
        commit.with_context(|| format!("the hub, or the mirror in HF_ENDPOINT, names no commit for {file}"))?;
    let tag = of_file("x-linked-etag", "etag").map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    let sha256 = tag.filter(|tag| source::is_hex(tag, 64));
    let sha256 = sha256.with_context(|| format!("the hub has no SHA-256 for {file}, so it cannot be pinned"))?;
    let size = of_file("x-linked-size", "content-length").and_then(|size| size.parse::<i64>().ok());
    let size = size.filter(|&size| size > 0).with_context(|| format!("the hub gives no size for {file}"))?;
    let [repo, revision, file, sha256] = [repo, commit, file, sha256].map(str::to_owned);
    Ok(Source { repo, revision, file, size: size.cast_unsigned(), sha256, later_parts: Vec::new() })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Where the hub's own clients would have put the file.
pub fn cached(source: &Source) -> Vec<PathBuf> {
    let repo = access::cache().map(|cache| cache.join(format!("models--{}", source.repo.replace('/', "--"))));
    let places = |repo: PathBuf| {
        [repo.join("blobs").join(source.digest()), repo.join("snapshots").join(&source.revision).join(&source.file)]
    };
    repo.into_iter().flat_map(places).collect()
}
