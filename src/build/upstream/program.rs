//! The git program, for the ways to a host that libgit2 does not know: SSH, SOCKS and `ALL_PROXY`.

use crate::base::{child, host};
use anyhow::{Context, Result, bail};
use git2::{Remote, Repository};
use rustix::process::Signal;
use std::process::{Command, Stdio};

/// The variables of a repository that encloses our caller, as in a git hook.
const OF_ANOTHER_REPOSITORY: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"];
const STALL: [&str; 4] = ["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"];

/// Whether the user's settings send `remote` such a way. Its address has been through their `insteadOf`.
pub fn is_needed(repository: &Repository, remote: &Remote) -> bool {
    let address = String::from_utf8_lossy(remote.url_bytes()).to_lowercase();
    let scheme = match address.split_once("://") {
        Some((scheme @ ("http" | "https"), _)) => scheme,
        Some((scheme, _)) => return !matches!(scheme, "git" | "file"),
        // As in git@github.com:owner/name.
        None => return address.split('/').next().is_some_and(|start| start.contains(':')),
    };
    let variable = |name: String| host::variable(&name).or_else(|| host::variable(&name.to_uppercase()));
    let is_socks = |proxy: &str| proxy.to_lowercase().starts_with("socks");
    let mut is_configured = false;
    if let Ok(config) = repository.config()
        && let Ok(entries) = config.entries(Some(r"^http\.(.*\.)?proxy$"))
    {
        entries.for_each(|entry| is_configured |= is_socks(&String::from_utf8_lossy(entry.value_bytes()))).ok();
    }
    let for_scheme = variable(format!("{scheme}_proxy"));
    is_configured || for_scheme.map_or_else(|| variable("all_proxy".into()).is_some(), |proxy| is_socks(&proxy))
}

/// What git prints when run in `repository`.
pub fn run(repository: &Repository, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command.arg("--git-dir").arg(repository.path()).args(STALL).args(arguments).stdin(Stdio::null());
    for name in OF_ANOTHER_REPOSITORY {
        command.env_remove(name);
    }
    let output = child::tie(command.env("GIT_TERMINAL_PROMPT", "0").env("LC_ALL", "C"), Signal::TERM).output();
    let output = output.context("your settings send it through SSH or a proxy, which needs git to be installed")?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!("{}", complaint.lines().next().unwrap_or("git failed").trim_start_matches("fatal: "));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
