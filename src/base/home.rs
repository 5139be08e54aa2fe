//! Where state lives.

use super::hint::Hint;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

/// The state directory: `AMBIENT_ENGINE_HOME`, or `ambient-engine` in the XDG data directory.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn from_env() -> Result<Self> {
        let root = match std::env::var_os("AMBIENT_ENGINE_HOME").filter(|dir| !dir.is_empty()) {
            Some(dir) => PathBuf::from(dir),
            None => dirs::data_dir()
                .context("this user has no home directory")
                .hint("set AMBIENT_ENGINE_HOME to a directory for builds and weights")?
                .join("ambient-engine"),
        };
        Self::at(&root)
    }

    pub fn at(root: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(root)?))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Pristine upstream trees, by commit.
    pub fn sources(&self) -> PathBuf {
        self.0.join("sources")
    }

    /// Patched trees with their object files.
    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn toolchains(&self) -> PathBuf {
        self.0.join("toolchains")
    }

    /// A local profile, as `tune` stores them.
    pub fn profile(&self, name: &str) -> PathBuf {
        self.profiles().join(format!("{name}.toml"))
    }

    pub fn profiles(&self) -> PathBuf {
        self.0.join("profiles")
    }

    /// Whoever holds it may time things, and use [`Self::gate_scratch`].
    pub fn measuring_lock(&self) -> PathBuf {
        self.0.join("measuring.lock")
    }

    pub fn gate_scratch(&self) -> PathBuf {
        self.0.join("gate-scratch")
    }

    /// What servers keep of their prompts across restarts.
    pub fn prefix_cache(&self) -> PathBuf {
        self.0.join("prefix-cache")
    }

    pub fn register(&self) -> PathBuf {
        self.0.join("running")
    }

    pub fn reports(&self) -> PathBuf {
        self.0.join("reports")
    }

    pub fn weights(&self) -> PathBuf {
        self.0.join("weights")
    }
}
