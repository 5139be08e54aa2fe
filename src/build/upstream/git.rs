//! One commit from a git host.

use super::program;
use crate::base::files;
use crate::base::hint::Hint;
use crate::base::progress::{Progress, say};
use anyhow::{Context, Result, anyhow};
use git2::build::CheckoutBuilder;
use git2::{AutotagOption, Direction, FetchOptions, Oid, ProxyOptions, Remote, RemoteCallbacks, Repository};
use rustix::io::Errno;
use std::io;
use std::path::Path;

const CONNECT_TIMEOUT_MS: i32 = 5_000;
const STALL_TIMEOUT_MS: i32 = 60_000;

/// The host could not be reached, or did not send the commit.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HostFailure(String);

/// The commit that `HEAD`, a tag or a branch names on the host.
pub fn look_up(url: &str, name: &str) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    let repository = Repository::init_bare(scratch.path()).map_err(plain)?;
    let listed = Host::new(&repository, url)?.list().hint("check the network")?;
    // An annotated tag is listed twice, and the entry with ^{} is its commit.
    let spellings =
        [name.to_owned(), format!("refs/tags/{name}^{{}}"), format!("refs/tags/{name}"), format!("refs/heads/{name}")];
    let found = spellings.iter().find_map(|spelling| listed.iter().find(|(name, _)| name == spelling));
    let found = found.with_context(|| format!("{url} has no branch or tag {name:?}"));
    Ok(found.hint("give a branch, a tag, or all 40 digits of a commit id")?.1.clone())
}

/// Leaves the files of `commit` in the empty directory `dir`, with no repository around them.
pub fn check_out(url: &str, commit: &str, dir: &Path) -> Result<()> {
    let repository = Repository::init(dir).map_err(plain)?;
    let host = Host::new(&repository, url)?;
    host.list()?;
    if let Err(error) = host.fetch(&[&format!("+{commit}:refs/pin")], 1) {
        say!("The host would not send that commit alone ({error}); fetching its history");
        host.fetch(&["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"], 0)?;
    }
    // Opened again, to see what the git program has added.
    let repository = Repository::open(dir).map_err(plain)?;
    // Git hashes what it receives, so finding the id proves the content.
    let found = repository
        .find_commit(commit.parse::<Oid>()?)
        .map_err(|_| HostFailure(format!("{url} has no commit {commit}")))?;
    let mut checkout = CheckoutBuilder::new();
    repository.checkout_tree(found.as_object(), Some(checkout.force().disable_filters(true))).map_err(plain)?;
    files::remove_tree(&dir.join(".git"))
}

struct Host<'a> {
    repository: &'a Repository,
    url: &'a str,
    needs_program: bool,
}

impl<'a> Host<'a> {
    fn new(repository: &'a Repository, url: &'a str) -> Result<Self> {
        // SAFETY: these set libgit2 globals, and no other thread uses libgit2.
        unsafe {
            git2::opts::set_server_connect_timeout_in_milliseconds(CONNECT_TIMEOUT_MS)?;
            git2::opts::set_server_timeout_in_milliseconds(STALL_TIMEOUT_MS)?;
        }
        let needs_program = program::is_needed(repository, &repository.remote_anonymous(url).map_err(plain)?);
        Ok(Self { repository, url, needs_program })
    }

    /// Each reference's name and id.
    fn list(&self) -> Result<Vec<(String, String)>> {
        let list = || {
            if self.needs_program {
                let text = program::run(self.repository, &["ls-remote", "--", self.url]).map_err(remote_error)?;
                let pairs = text.lines().filter_map(|line| line.split_once('\t'));
                return anyhow::Ok(pairs.map(|(id, name)| (name.to_owned(), id.to_owned())).collect());
            }
            let mut remote = self.repository.remote_anonymous(self.url).map_err(plain)?;
            let connection = remote.connect_auth(Direction::Fetch, None, Some(proxy()));
            let connection = connection.map_err(plain).map_err(remote_error)?;
            let heads = connection.list().map_err(plain)?;
            Ok(heads.iter().map(|head| (head.name().to_owned(), head.oid().to_string())).collect())
        };
        list().with_context(|| format!("connecting to {}", self.url))
    }

    /// A `depth` of 0 is the whole history.
    fn fetch(&self, refspecs: &[&str], depth: i32) -> Result<()> {
        let fetched = if self.needs_program {
            let depth = (depth > 0).then(|| format!("--depth={depth}"));
            let options = ["fetch", "--quiet", "--no-tags", "--no-auto-gc"].into_iter().chain(depth.as_deref());
            let arguments: Vec<_> = options.chain(["--", self.url]).chain(refspecs.iter().copied()).collect();
            program::run(self.repository, &arguments).map(drop)
        } else {
            fetch(&mut self.repository.remote_anonymous(self.url).map_err(plain)?, refspecs, depth)
        };
        fetched.map_err(remote_error)
    }
}

fn fetch(remote: &mut Remote, refspecs: &[&str], depth: i32) -> Result<()> {
    let mut progress = Progress::steps("Receiving objects");
    let mut callbacks = RemoteCallbacks::new();
    callbacks.transfer_progress(|state| {
        progress.set(state.received_objects() as u64, state.total_objects() as u64);
        true
    });
    let mut options = FetchOptions::new();
    options.depth(depth).download_tags(AutotagOption::None).proxy_options(proxy()).remote_callbacks(callbacks);
    remote.fetch(refspecs, Some(&mut options), None).map_err(plain)
}

fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}

/// A transfer also writes, and git passes a full disk on only as the system's words for it.
fn remote_error(error: anyhow::Error) -> anyhow::Error {
    let message = format!("{error:#}");
    let mut disk_errors = [Errno::NOSPC, Errno::DQUOT].map(io::Error::from).into_iter();
    match disk_errors.find(|cause| cause.to_string().split(" (").next().is_some_and(|words| message.contains(words))) {
        Some(cause) => cause.into(),
        None => HostFailure(message).into(),
    }
}

/// The message without libgit2's class and code numbers.
fn plain(error: git2::Error) -> anyhow::Error {
    anyhow!("{}", error.message())
}
