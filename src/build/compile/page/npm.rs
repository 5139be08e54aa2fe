//! Making llama.cpp's page from the packages that its lock file pins by hash.

use super::Files;
use super::absence::Absence;
use crate::base::progress::say;
use crate::base::{child, files};
use anyhow::{Context, Result, anyhow};
use rustix::process::Signal;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The packages, and npm's cached copy of them.
const SPACE: u64 = 2 << 30;
const PING_SECONDS: u32 = 15;
const STEP_SECONDS: u32 = 15 * 60;

/// Builds `sources` in a scratch directory, and leaves the page in `kept`, whole or not at all.
pub(super) fn build(sources: &Files, kept: &Path) -> Result<()> {
    let npm = Npm { dir: files::with_suffix(kept, ".partial"), log: files::with_suffix(kept, ".log") };
    files::remove_tree(&npm.dir)?;
    let built = npm.build(sources, kept);
    files::remove_tree(&npm.dir)?;
    built
}

struct Npm {
    dir: PathBuf,
    /// Of the last step.
    log: PathBuf,
}

impl Npm {
    fn build(&self, sources: &Files, kept: &Path) -> Result<()> {
        for (path, bytes) in sources {
            files::write_atomically(&self.dir.join(path), bytes)?;
        }
        // Without a network, `npm ci` would retry each of a thousand packages.
        match self.run(&["ping", "--fetch-retries=0", "--fetch-timeout=5000"], PING_SECONDS)? {
            Some(Absence::NO_NPM) => return Err(Absence::NO_NPM.into()),
            Some(Absence::OLD_NODE) => return Err(self.setback(Absence::OLD_NODE)),
            // A mirror that refuses the ping has still answered.
            Some(_) if !self.said("code E4") => return Err(self.setback(Absence::NO_REGISTRY)),
            _ => {}
        }
        files::require_space(&self.dir, SPACE, "npm")?;
        say!("Making the chat page with npm, which takes a few minutes once; AMBIENT_ENGINE_PAGE=off skips it");
        // Offline, the npx in the build script can run only what the lock file installed.
        for step in [["ci", "--include=dev", "--engine-strict"], ["run", "build", "--offline"]] {
            if let Some(absence) = self.run(&step, STEP_SECONDS)? {
                return Err(self.setback(absence));
            }
        }
        let page = self.dir.join("dist");
        if !page.join("index.html").is_file() {
            return Err(self.setback(Absence::FAILED));
        }
        files::remove_tree(kept)?;
        fs::rename(page, kept).with_context(|| format!("publishing {}", kept.display()))
    }

    /// What went wrong, if anything. `timeout` ends npm with all its children, at the limit or when we end.
    fn run(&self, arguments: &[&str], seconds: u32) -> Result<Option<Absence>> {
        let log = File::create(&self.log).with_context(|| format!("writing {}", self.log.display()))?;
        let mut command = Command::new("timeout");
        command.args(["-k", "2", &seconds.to_string(), "npm"]).args(arguments);
        command.args(["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]);
        command.current_dir(&self.dir).env_remove("LLAMA_UI_OUT_DIR").env_remove("NODE_ENV");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        child::tie(&mut command, Signal::TERM);
        Ok(match command.status().context("running timeout")?.code() {
            Some(0) => None,
            Some(124) | None => Some(Absence::TIME_LIMIT),
            Some(127) if arguments[0] == "ping" => Some(Absence::NO_NPM),
            _ if self.said("code EBADENGINE") || self.said("not to run on Node.js") => Some(Absence::OLD_NODE),
            _ => Some(Absence::FAILED),
        })
    }

    fn said(&self, words: &str) -> bool {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).contains(words)
    }

    fn setback(&self, absence: Absence) -> anyhow::Error {
        anyhow!("see {}", self.log.display()).context(absence)
    }
}
