//! The chat page that is compiled into the server: llama.cpp's own, or a notice that says why not.

mod absence;
mod npm;
pub(super) mod variant;

use crate::base::digest::Key;
use crate::base::files::{self, Lock};
use crate::base::home::Home;
use crate::base::host;
use crate::build::upstream::source_files;
use absence::Absence;
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const SWITCH: &str = "AMBIENT_ENGINE_PAGE";
const SOURCE: &str = "tools/ui";
/// llama.cpp embeds what it finds here, whatever its options say.
pub(super) const EMBEDDED: &str = "tools/ui/dist";
/// A failure that took longer than this is not waited for at every start.
const SLOW: Duration = Duration::from_secs(60);
const REST: Duration = Duration::from_secs(24 * 60 * 60);

type Files = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    Always,
    UnlessSlow,
}

pub(super) struct Page {
    files: Files,
    /// Where the home keeps llama.cpp's page. `None` for a notice.
    kept: Option<PathBuf>,
}

pub(super) fn is_wanted() -> Result<bool> {
    match host::variable(SWITCH).map(|value| value.to_lowercase()).as_deref() {
        None | Some("on") => Ok(true),
        Some("off") => Ok(false),
        Some(other) => bail!("{SWITCH} is {other:?}; set it to on or off"),
    }
}

impl Page {
    /// `None` for a tree that has no page, or has one ready. A page that cannot be had gives a notice, never an error.
    pub fn of(tree: &Path, home: &Home, retry: Retry) -> Result<Option<Self>> {
        if !tree.join(SOURCE).join("package.json").is_file() || tree.join(EMBEDDED).join("index.html").exists() {
            return Ok(None);
        }
        let page = if is_wanted()? { Self::obtain(&tree.join(SOURCE), home, retry) } else { Err(Absence::OFF.into()) };
        Ok(Some(page.unwrap_or_else(Self::notice)))
    }

    fn obtain(source: &Path, home: &Home, retry: Retry) -> Result<Self> {
        let sources = read(source)?;
        let kept = home.root().join("pages").join(digest(&sources));
        let _lock = Lock::acquire(&files::lock_path(&kept), "the chat page")?;
        let failed_ago = slow_failure(&kept).metadata().and_then(|note| note.modified()).ok();
        if retry == Retry::UnlessSlow && failed_ago.and_then(|time| time.elapsed().ok()).is_some_and(|ago| ago < REST) {
            return Err(Absence::FAILED_LATELY.into());
        }
        if !kept.join("index.html").is_file() {
            let started = Instant::now();
            let built = npm::build(&sources, &kept);
            if built.is_err() && started.elapsed() > SLOW {
                files::write_atomically(&slow_failure(&kept), b"")?;
            }
            built?;
        }
        files::remove_file(&slow_failure(&kept))?;
        Ok(Self { files: read(&kept)?, kept: Some(kept) })
    }

    fn notice(error: anyhow::Error) -> Self {
        Self { files: absence::notice(&error), kept: None }
    }

    /// What to compile in place of a page that the tree's build would not take.
    pub fn substitute(self) -> Option<Self> {
        files::write_atomically(&slow_failure(&self.kept?), b"").ok();
        Some(Self::notice(Absence::REFUSED.into()))
    }

    pub fn is_notice(&self) -> bool {
        self.kept.is_none()
    }

    pub fn digest(&self) -> String {
        digest(&self.files)
    }

    /// Each file's path in the tree, and its content.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, &[u8])> {
        self.files.iter().map(|(path, bytes)| (Path::new(EMBEDDED).join(path), bytes.as_slice()))
    }
}

/// Whether a compile failed at embedding the page.
pub(super) fn is_refused(log: &str) -> bool {
    log.lines().any(|line| line.starts_with("FAILED: ") && line.contains(SOURCE))
}

fn slow_failure(kept: &Path) -> PathBuf {
    files::with_suffix(kept, ".failed")
}

fn read(dir: &Path) -> Result<Files> {
    let read = |path: PathBuf| {
        let bytes = fs::read(dir.join(&path)).with_context(|| format!("reading {}", dir.join(&path).display()))?;
        Ok((path, bytes))
    };
    source_files(dir)?.into_iter().map(read).collect()
}

fn digest(files: &Files) -> String {
    let mut key = Key::default();
    for (path, bytes) in files {
        key.add(path.as_os_str().as_encoded_bytes()).add(bytes);
    }
    key.short()
}
