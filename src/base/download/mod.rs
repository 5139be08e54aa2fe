//! Downloads of files whose size and digest are known in advance.

mod content;
mod partial;
mod request;
mod retry;

pub use content::verify;
pub use retry::Refused;

use super::files;
use super::hint::{Hint, hinted};
use super::progress::{Progress, say};
use anyhow::{Context, Result, anyhow};
use partial::Partial;
use request::{Request, client};
use reqwest::blocking::{Client, Response};
use reqwest::header::{self, HeaderMap};
use reqwest::{Method, StatusCode, Url};
use retry::Failure;
use serde::de::DeserializeOwned;
use std::io::Read;
use std::path::{Path, PathBuf};

const CHUNK: usize = 1 << 20;
/// The most that [`json`] reads.
const JSON_LIMIT: u64 = 16 << 20;

/// What a file must be.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub name: &'a str,
    pub size: u64,
    /// In lower case.
    pub sha256: &'a str,
}

pub struct Download<'a> {
    pub url: Url,
    /// A bearer token. It goes to the origin of `url` only, wherever redirects lead.
    pub token: Option<&'a str>,
    pub expected: Expected<'a>,
}

impl Download<'_> {
    /// Continues any earlier attempt, and creates `destination` only once the digest matches.
    /// The caller holds a lock that covers `destination`.
    pub fn save(&self, destination: &Path) -> Result<()> {
        let Expected { name, size, sha256 } = self.expected;
        let mut partial = Partial::open(&partial_path(destination, self.expected), size)?;
        files::require_space(destination, size - partial.len(), name)?;
        let client = client()?;
        let inherited_bytes = partial.len() > 0;
        self.complete(&client, &mut partial)?;
        if inherited_bytes && partial.digest() != sha256 {
            say!("The part of {name} kept from an earlier run was damaged; starting again");
            partial.clear()?;
            self.complete(&client, &mut partial)?;
        }
        let found = partial.digest();
        if found != sha256 {
            partial.clear()?;
            let error = anyhow!("{} sent the wrong bytes for {name}: sha256 {found}, not {sha256}", host(&self.url));
            return Err(hinted(error, "nothing was kept; try again, or try another mirror"));
        }
        partial.finish(destination)
    }

    fn complete(&self, client: &Client, partial: &mut Partial) -> Result<()> {
        let mut progress = Progress::bytes(self.expected.name);
        let mut backoff = retry::Backoff::new();
        let mut furthest = partial.len();
        while partial.len() < self.expected.size {
            let Err(failure) = self.attempt(client, partial, &mut progress) else { continue };
            // A server that ignores Range can send the same beginning for ever; only new ground counts.
            if partial.len() > furthest {
                furthest = partial.len();
                backoff = retry::Backoff::new();
            }
            let name = self.expected.name;
            backoff.wait(failure).with_context(|| format!("downloading {name} from {}", host(&self.url)))?;
        }
        Ok(())
    }

    fn attempt(&self, client: &Client, partial: &mut Partial, progress: &mut Progress) -> Result<(), Failure> {
        let size = self.expected.size;
        let request = Request { token: self.token, first_byte: partial.len(), ..Request::get(&self.url) };
        let mut response = retry::require_success(request.send(client)?)?;
        let start = match response.status() {
            StatusCode::PARTIAL_CONTENT => range_start(&response),
            _ => Some(0),
        };
        let Some(start) = start.filter(|&start| start == 0 || start == partial.len()) else {
            partial.clear()?;
            return Err(Failure::transient(anyhow!("the server answered with a range that was not asked for")));
        };
        // What is already here is given up only for an answer that looks like the file.
        let whole_length = response.content_length().filter(|_| response.status() == StatusCode::OK);
        let mut head = Vec::new();
        response.by_ref().take(content::HEAD).read_to_end(&mut head).map_err(Failure::transient)?;
        if start == 0 {
            content::check_start(self.expected, &head, whole_length)
                .hint("check the address of the mirror or proxy")?;
            partial.clear()?;
        }

        let mut body = head.as_slice().chain(response);
        let mut chunk = vec![0; CHUNK];
        loop {
            let count = body.read(&mut chunk).map_err(Failure::transient)?;
            if count == 0 && partial.len() < size {
                return Err(Failure::transient(anyhow!("the connection closed at byte {}", partial.len())));
            } else if count == 0 {
                return Ok(());
            } else if partial.len() + count as u64 > size {
                partial.clear()?;
                return Err(anyhow!("the server sent more than the expected {size} bytes").into());
            }
            partial.append(&chunk[..count])?;
            progress.set(partial.len(), size);
        }
    }
}

/// The bytes that saving to `destination` has yet to write.
pub fn remaining(destination: &Path, expected: Expected) -> u64 {
    let kept = partial_path(destination, expected).metadata().map_or(0, |partial| partial.len());
    expected.size.saturating_sub(kept)
}

/// Named by the digest, so that the beginning of one file is never continued with another.
fn partial_path(destination: &Path, expected: Expected) -> PathBuf {
    files::with_suffix(destination, &format!(".{}.partial", &expected.sha256[..12]))
}

/// A small JSON document of this media type, and the address that it was finally served from.
pub fn json<T: DeserializeOwned>(url: &Url, accept: &str) -> Result<(T, Url)> {
    read(url, |client| {
        let response = retry::require_success(Request { accept, ..Request::get(url) }.send(client)?)?;
        let (mut page, address) = (Vec::new(), response.url().clone());
        response.take(JSON_LIMIT).read_to_end(&mut page).map_err(Failure::transient)?;
        Ok((serde_json::from_slice(&page).with_context(|| format!("the answer is not {accept}"))?, address))
    })
}

/// The answer to a HEAD request, which may be a refusal, or a redirect that has the header `stop_at`.
pub fn head(url: &Url, token: Option<&str>, stop_at: &str) -> Result<(StatusCode, HeaderMap)> {
    let request = Request { method: Method::HEAD, token, stop_at: Some(stop_at), ..Request::get(url) };
    read(url, |client| request.send(client).map(|response| (response.status(), response.headers().clone())))
}

fn read<T>(url: &Url, attempt: impl Fn(&Client) -> Result<T, Failure>) -> Result<T> {
    let (client, mut backoff) = (client()?, retry::Backoff::new());
    loop {
        match attempt(&client) {
            Ok(answer) => return Ok(answer),
            Err(failure) => backoff.wait(failure).with_context(|| format!("reading {}{}", host(url), url.path()))?,
        }
    }
}

/// The address in the environment variable `name`, or `default`, with `segments` appended as text.
pub fn address<'a>(name: &str, default: &str, segments: impl IntoIterator<Item = &'a str>) -> Result<Url> {
    let base = crate::base::host::variable(name).unwrap_or_else(|| default.to_owned());
    let url = Url::parse(&base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url
        .with_context(|| format!("{name} is not an http or https address"))
        .hint(format!("unset {name}, or write it like {default}"))?;
    url.path_segments_mut().expect("http addresses have a path").pop_if_empty().extend(segments);
    Ok(url)
}

/// The part of an address that is safe to print: it may also hold a password or a signature.
fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default()
}

fn range_start(response: &Response) -> Option<u64> {
    let range = response.headers().get(header::CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}
