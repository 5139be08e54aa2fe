//! A note of each server that `launch` has running, so that `status` needs no arguments.

use super::ready::Ready;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::{files, host};
use crate::setup::Setup;
use crate::setup::profile::list;
use anyhow::{Context, Result};
use procfs::process::Process;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::path::PathBuf;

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
pub struct Note(PathBuf);

impl Running {
    /// The notes whose process is still there.
    pub fn list(home: &Home) -> Result<Vec<Self>> {
        let notes = files::entries(&dir(home))?;
        let notes = notes.iter().filter_map(|path| files::read_record::<Self>(path, FORMAT).ok());
        Ok(notes.filter(|note| host::living(note.pid).is_some()).collect())
    }

    /// The first key that the server accepts. Wherever its keys came from, it was given them in its environment.
    pub fn api_key(&self) -> Result<Option<String>> {
        let variables = Process::new(self.pid.cast_signed()).and_then(|process| process.environ());
        let variables = variables.context("reading the server's key from its environment")?;
        let keys = variables.get(OsStr::new("LLAMA_API_KEY"));
        Ok(keys.and_then(|keys| list::items(&keys.to_string_lossy()).into_iter().next()))
    }

    pub fn announce(home: &Home, setup: &Setup, ready: &Ready, pid: u32, restarts: u32) -> Note {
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
            say!("warning: `status` will need --url to find this server: {error:#}");
        }
        Note(path)
    }
}

impl Drop for Note {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}

fn dir(home: &Home) -> PathBuf {
    home.root().join("running")
}
