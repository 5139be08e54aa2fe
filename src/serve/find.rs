//! Finding a running server, and its key.

use super::client::{Client, local_url};
use crate::base::home::Home;
use crate::base::register::{self, Serving};
use crate::setup::profile::{Profile, list};
use anyhow::Result;
use procfs::process::Process;
use std::ffi::OsStr;

pub struct Found {
    pub client: Client,
    /// `None` for a server that `launch` did not start.
    pub launched: Option<Serving>,
}

/// The server at `url`. Without one, those that `launch` has running, or else the one at the profile's address.
pub fn all(home: &Home, profile: &Profile, url: Option<String>) -> Result<Vec<Found>> {
    let mut urls = url.map_or_else(|| launched(home).map(|serving| serving.url).collect(), |url| vec![url]);
    if urls.is_empty() {
        urls.push(local_url(&profile.host, profile.port));
    }
    urls.iter().map(|url| at(home, profile, url)).collect()
}

/// As [`all`], but several are an error.
pub fn one(home: &Home, profile: &Profile, url: Option<String>) -> Result<Found> {
    if url.is_none() {
        register::only(home, None)?;
    }
    Ok(all(home, profile, url)?.remove(0))
}

/// The profile's key is taken before the one that a launched server was given.
pub fn at(home: &Home, profile: &Profile, url: &str) -> Result<Found> {
    let launched = launched(home).find(|serving| serving.url == url);
    let key = profile.api_keys(&[])?.into_iter().next().or_else(|| key_of(launched.as_ref()?));
    Ok(Found { client: Client::new(url, key)?, launched })
}

pub fn launched(home: &Home) -> impl Iterator<Item = Serving> + use<> {
    register::entries(home).into_iter().filter_map(|entry| entry.serving())
}

/// Wherever its keys came from, a launched server has them in its environment.
fn key_of(serving: &Serving) -> Option<String> {
    let variables = Process::new(serving.pid.cast_signed()).ok()?.environ().ok()?;
    list::items(&variables.get(OsStr::new("LLAMA_API_KEY"))?.to_string_lossy()).into_iter().next()
}
