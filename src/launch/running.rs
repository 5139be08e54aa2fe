//! A note of each server that `launch` has running, so that `status` needs no arguments.

use super::ready::Ready;
use super::setup::Setup;
use crate::files;
use crate::home::Home;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;

/// It holds no key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub url: String,
    pub pid: u32,
    pub server: PathBuf,
    pub model: PathBuf,
    pub api_key_file: Option<PathBuf>,
    pub restarts: u32,
}

/// Removes the note when dropped.
pub(super) struct Note(PathBuf);

impl Running {
    /// The notes whose process is still there.
    pub fn list(home: &Home) -> Result<Vec<Self>> {
        let notes = files::entries(&dir(home))?;
        let notes = notes.iter().filter_map(|path| files::read_record::<Self>(path, FORMAT).ok());
        Ok(notes.filter(|note| Path::new("/proc").join(note.pid.to_string()).exists()).collect())
    }

    /// The first key that the server accepts. Wherever its keys came from, it was given them in its environment.
    pub(crate) fn api_key(&self) -> Result<Option<String>> {
        let path = format!("/proc/{}/environ", self.pid);
        let variables = std::fs::read(&path).with_context(|| format!("reading the server's key from {path}"))?;
        let keys = variables.split(|&byte| byte == 0).find_map(|variable| variable.strip_prefix(b"LLAMA_API_KEY="));
        Ok(keys.map(|keys| first_item(&String::from_utf8_lossy(keys))))
    }

    pub(super) fn announce(home: &Home, setup: &Setup, ready: &Ready, pid: u32, restarts: u32) -> Note {
        let running = Self {
            url: ready.client.url.clone(),
            pid,
            server: setup.server.path.clone(),
            model: setup.models.target.path.clone(),
            api_key_file: setup.profile.api_key_file.clone(),
            restarts,
        };
        let path = dir(home).join(format!("{}.json", setup.profile.port));
        if let Err(error) = files::write_record(&path, FORMAT, &running) {
            eprintln!("warning: `status` will need --url to find this server: {error:#}");
        }
        Note(path)
    }
}

impl Drop for Note {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}

/// Of one of llama-server's lists, in which quotes protect commas and a doubled quote is a quote.
fn first_item(list: &str) -> String {
    let mut is_quoted = false;
    let ends_item = |letter: char| {
        is_quoted ^= letter == '"';
        letter == ',' && !is_quoted
    };
    let item = list.split(ends_item).next().unwrap_or_default();
    item.strip_prefix('"').and_then(|item| item.strip_suffix('"')).unwrap_or(item).replace("\"\"", "\"")
}

fn dir(home: &Home) -> PathBuf {
    home.root().join("running")
}
