//! One commit from a git host.

use crate::files;
use crate::hint::Hint;
use crate::progress::{Progress, say};
use anyhow::{Context, Result, anyhow};
use git2::build::CheckoutBuilder;
use git2::{AutotagOption, Direction, FetchOptions, Oid, ProxyOptions, Remote, RemoteCallbacks, Repository};
use std::path::Path;
use std::{fmt, io};

const CONNECT_TIMEOUT_MS: i32 = 5_000;
const STALL_TIMEOUT_MS: i32 = 60_000;

/// The host could not be reached, or did not send the commit.
#[derive(Debug)]
pub struct HostFailure(String);

impl fmt::Display for HostFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for HostFailure {}

fn set_timeouts() -> Result<()> {
    // SAFETY: these set libgit2 globals, and no other thread uses libgit2.
    unsafe {
        git2::opts::set_server_connect_timeout_in_milliseconds(CONNECT_TIMEOUT_MS)?;
        git2::opts::set_server_timeout_in_milliseconds(STALL_TIMEOUT_MS)?;
    }
    Ok(())
}

/// The commit that `HEAD`, a tag or a branch names on the host.
pub fn look_up(url: &str, name: &str) -> Result<String> {
    set_timeouts()?;
    let scratch = tempfile::tempdir()?;
    let repository = Repository::init_bare(scratch.path()).map_err(plain)?;
    let mut remote = repository.remote_anonymous(url).map_err(plain)?;
    let connection = remote.connect_auth(Direction::Fetch, None, Some(proxy())).map_err(plain);
    let connection = connection.with_context(|| format!("connecting to {url}")).hint("check the network")?;
    let listed = connection.list().map_err(plain)?;
    // An annotated tag is listed twice, and the entry with ^{} is its commit.
    let spellings =
        [name.to_owned(), format!("refs/tags/{name}^{{}}"), format!("refs/tags/{name}"), format!("refs/heads/{name}")];
    let found = spellings.iter().find_map(|spelling| listed.iter().find(|head| head.name() == spelling));
    let found = found.with_context(|| format!("{url} has no branch or tag {name:?}"));
    Ok(found.hint("give a branch, a tag, or all 40 digits of a commit id")?.oid().to_string())
}

/// Leaves the files of `commit` in the empty directory `dir`, with no repository around them.
pub fn check_out(url: &str, commit: &str, dir: &Path) -> Result<()> {
    set_timeouts()?;
    let repository = Repository::init(dir).map_err(plain)?;
    let mut remote = repository.remote_anonymous(url).map_err(plain)?;
    let connection = remote.connect_auth(Direction::Fetch, None, Some(proxy()));
    drop(connection.map_err(remote_error).with_context(|| format!("connecting to {url}"))?);

    if let Err(error) = fetch(&mut remote, &[&format!("+{commit}:refs/pin")], 1) {
        say!("The host would not send that commit alone ({error}); fetching its history");
        let everything = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"];
        fetch(&mut repository.remote_anonymous(url)?, &everything, 0)?;
    }
    // libgit2 hashes what it receives, so finding the id proves the content.
    let found = repository
        .find_commit(commit.parse::<Oid>()?)
        .map_err(|_| HostFailure(format!("{url} has no commit {commit}")))?;
    let mut checkout = CheckoutBuilder::new();
    repository.checkout_tree(found.as_object(), Some(checkout.force().disable_filters(true))).map_err(plain)?;
    files::remove_tree(&dir.join(".git"))
}

/// A `depth` of 0 is the whole history.
fn fetch(remote: &mut Remote, refspecs: &[&str], depth: i32) -> Result<()> {
    let mut progress = Progress::steps("Receiving objects");
    let mut callbacks = RemoteCallbacks::new();
    callbacks.transfer_progress(|state| {
        progress.set(state.received_objects() as u64, state.total_objects() as u64);
        true
    });
    let mut options = FetchOptions::new();
    options.depth(depth).download_tags(AutotagOption::None).proxy_options(proxy()).remote_callbacks(callbacks);
    remote.fetch(refspecs, Some(&mut options), None).map_err(remote_error)
}

fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}

/// A transfer also writes, and libgit2 passes a full disk on only as the system's words for it.
fn remote_error(error: git2::Error) -> anyhow::Error {
    let mut disk_errors = [libc::ENOSPC, libc::EDQUOT].map(io::Error::from_raw_os_error).into_iter();
    match disk_errors
        .find(|cause| cause.to_string().split(" (").next().is_some_and(|words| error.message().contains(words)))
    {
        Some(cause) => cause.into(),
        None => HostFailure(error.message().to_owned()).into(),
    }
}

/// The message without libgit2's class and code numbers.
fn plain(error: git2::Error) -> anyhow::Error {
    anyhow!("{}", error.message())
}
