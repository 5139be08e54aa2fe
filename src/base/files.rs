//! File operations that stay safe when a run is killed or two runs meet.

use super::hint::hinted;
use super::progress::say;
use anyhow::{Context, Result, anyhow, ensure};
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Exclusive use of a resource, until dropped or the process dies.
pub struct Lock(File);

impl Lock {
    /// Waits for the lock at `path`, telling the user which `resource` is busy.
    pub fn acquire(path: &Path, resource: &str) -> Result<Self> {
        if let Some(lock) = Self::try_acquire(path)? {
            return Ok(lock);
        }
        say!("Waiting for another run to finish with {resource}");
        let file = open_or_create(path)?;
        file.lock().with_context(|| format!("locking {}", path.display()))?;
        Ok(Self(file))
    }

    /// `None` if another run holds the lock.
    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = open_or_create(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("locking {}", path.display())),
        }
    }

    /// A handle that keeps the lock held for as long as a child process has it open.
    pub fn share(&self) -> io::Result<File> {
        self.0.try_clone()
    }
}

/// The lock that covers `path`. It lies beside it, so that it survives a rename or removal.
pub fn lock_path(path: &Path) -> PathBuf {
    with_suffix(path, ".lock")
}

/// Opens a file for reading and appending, and creates it and its directory if need be.
pub fn open_or_create(path: &Path) -> Result<File> {
    create_parent(path)?;
    let mut options = File::options();
    options.read(true).append(true).create(true);
    options.open(path).with_context(|| format!("opening {}", path.display()))
}

/// Creates the directory that will hold `path`, and returns it.
pub fn create_parent(path: &Path) -> Result<&Path> {
    let parent = path.parent().context("a file's path names no directory")?;
    fs::create_dir_all(parent).with_context(|| format!("creating {}", parent.display()))?;
    Ok(parent)
}

/// `path` with `suffix` appended to its last component.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Replaces `path` by one rename, so that a reader sees the old bytes or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let parent = create_parent(path)?;
    let permissions = fs::metadata(path).map_or(Permissions::from_mode(0o644), |old| old.permissions());
    let write = || {
        let mut scratch = tempfile::Builder::new().permissions(permissions).tempfile_in(parent)?;
        scratch.write_all(bytes)?;
        scratch.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("writing {}", path.display()))
}

/// Removes a directory tree, if there is one.
pub fn remove_tree(dir: &Path) -> Result<()> {
    removed(dir, fs::remove_dir_all(dir))
}

/// Removes a file, if there is one.
pub fn remove_file(path: &Path) -> Result<()> {
    removed(path, fs::remove_file(path))
}

/// Removes a file or a tree. Of a link, only the link goes.
pub fn remove(path: &Path) -> Result<()> {
    if path.is_dir() { remove_tree(path) } else { remove_file(path) }
}

fn removed(path: &Path, outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("removing {}", path.display())),
    }
}

/// Lets `fill` assemble a directory beside `dir`, then gives it that name by one rename.
/// The caller holds a lock that covers `dir`.
pub fn publish_dir(dir: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let scratch = with_suffix(dir, ".partial");
    remove_tree(&scratch)?;
    fs::create_dir_all(&scratch).with_context(|| format!("creating {}", scratch.display()))?;
    if let Err(error) = fill(&scratch) {
        remove_tree(&scratch)?;
        return Err(error);
    }
    remove_tree(dir)?;
    fs::rename(&scratch, dir).with_context(|| format!("publishing {}", dir.display()))
}

/// The entries of `dir` in name order; none if it does not exist.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let listing = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.with_context(|| format!("listing {}", dir.display()))?,
    };
    let mut paths = listing.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    body: T,
}

/// Stores `body` as JSON with a `format` version.
pub fn write_record<T: Serialize>(path: &Path, format: u32, body: &T) -> Result<()> {
    write_atomically(path, &serde_json::to_vec_pretty(&Versioned { format, body })?)
}

/// Reads what [`write_record`] stored, refusing any other version.
pub fn read_record<T: DeserializeOwned>(path: &Path, format: u32) -> Result<T> {
    let read = || {
        let record: Versioned<serde_json::Value> = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(record.format == format, "it has format {}, and this version reads format {format}", record.format);
        Ok(T::deserialize(record.body)?)
    };
    read().with_context(|| format!("reading {}", path.display()))
}

/// Bytes that this user may still write to the file system of `path`, which need not exist yet.
pub fn free_space(path: &Path) -> Result<u64> {
    let existing = path.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("."));
    let stats = rustix::fs::statvfs(existing).with_context(|| format!("measuring {}", existing.display()))?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// Fails before a long step that the disk could not hold.
pub fn require_space(path: &Path, needed: u64, purpose: &str) -> Result<()> {
    let free = free_space(path)?;
    if free >= needed {
        return Ok(());
    }
    let (needed, free) = (HumanBytes(needed), HumanBytes(free));
    let error = anyhow!("{purpose} needs {needed} in {}, which has {free} free", path.display());
    Err(hinted(error, DISK_FULL_HINT))
}

pub const DISK_FULL_HINT: &str = "free some space (`ambient-engine prune` removes old builds), \
    or set AMBIENT_ENGINE_HOME to a larger disk; the next run continues from here";

/// Whether `error` came from a full disk or an exhausted quota.
pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

/// Whether the disk of `path` is so full that a program may have failed for it without saying so.
pub fn is_nearly_full(path: &Path) -> bool {
    free_space(path).is_ok_and(|free| free < 4 << 20)
}

/// Bytes in the files under `dir`.
pub fn tree_size(dir: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(dir).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(|file| file.is_file()).map(|file| file.len()).sum()
}
