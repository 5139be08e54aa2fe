//! What in the home can be shown to be ours. Users keep other things there too, and only this may be removed.

use super::files;
use super::home::Home;
use anyhow::Result;
use regex_lite::Regex;
use serde_json::Value;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use walkdir::WalkDir;

const WORKSPACE: &str = r"[\w-]+-(?:cpu|cuda|vulkan)-HEX{10}";
pub const GATE_FILES: &str = r"text|latest|f16|reference-\d+";
pub const TOOLCHAIN_PACKAGES: &str = r"(linux-64|noarch)(/[^/]+\.conda(\.HEX{12}\.partial)?)?";
const CACHE_FILES: &str = r"HEX{16}\.(state|page|partial)";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Of no use once its lock is free.
    Scratch,
    Build,
    /// Sources and object files.
    Tree,
    /// Kept for as long as ambient-engine is installed.
    Lasting,
    /// A file that shows others to be ours, and so goes after them.
    Witness,
}

/// What must hold besides the name, since anyone may choose a name.
#[derive(Clone, Copy)]
enum Proof {
    /// Its lock file is there, which we make first.
    Locked,
    /// As `Locked`, but in this folder only paths of the given form are ours.
    Holding(&'static str),
    /// It has a build's manifest, whose id is its name. A user's copy has another name.
    Manifest,
    /// It is JSON with a format number.
    Record,
    /// Its record lies beside it.
    Rendering,
    /// A note says that it was verified.
    Noted,
    /// Only its owner can read it.
    Private,
    /// It holds a word at most.
    LockFile,
    LinkToBuild,
}

/// Each kind of path that any release has written, and the lock that its users hold.
#[rustfmt::skip]
const RULES: &[(Kind, &str, &str, Proof)] = {
    use {Kind::*, Proof::*};
    &[
        (Scratch, r"gate-scratch", "measuring.lock", Holding(GATE_FILES)),
        (Scratch, r"prefix-cache/(HEX{16})(\.partial)?", "prefix-cache/$1.lock", Holding(CACHE_FILES)),
        (Build, r"builds/(WORKSPACE)-HEX{10}(\.partial)?", "work/$1.lock", Locked),
        (Build, r"builds/([\w-]+?)(-\w*)?(\.partial)?", "work/$1.lock", Manifest),
        (Tree, r"work/(WORKSPACE)(\.partial)?", "work/$1.lock", Locked),
        (Tree, r"sources/(HEX{40})(\.partial|\.tar\.gz(\.HEX{12}\.partial)?)?", "sources/$1.lock", Locked),
        (Lasting, r"work/WORKSPACE-HEX{10}\.failed\.json", "", Record),
        (Lasting, r"pages/(HEX{10})(\.partial|\.log|\.failed)?", "pages/$1.lock", Locked),
        (Lasting, r"toolchains/(tools|rust|gcc|cuda|cuda-blackwell)-HEX{10}(\.partial)?", "toolchains/install.lock", Locked),
        (Lasting, r"toolchains/downloads", "toolchains/install.lock", Holding(TOOLCHAIN_PACKAGES)),
        (Lasting, r"synthetic/([\d.]+)/(target|drafter)\.gguf(\.partial)?", "synthetic/$1/lock", Locked),
        (Lasting, r"weights/HEX{12}/.+", "", Noted),
        (Lasting, r"weights/HEX{12}/.+\.HEX{12}\.partial", "weights.lock", Locked),
        (Lasting, r"logs/\d{1,5}\.log(\.1)?", "", Private),
        (Lasting, r"reports/(gate|bench|tune|update)-\d{13}\.html", "", Rendering),
        (Lasting, r"running/(launcher-)?\d+\.json", "", Record),
        (Lasting, r"claims/\d+\.json", "", Record),
        (Lasting, r"promotions\.json", "", Record),
        (Lasting, r"promoted(\.partial)?", "", LinkToBuild),
        (Witness, r"reports/((gate|bench|tune|update)-\d{13}|self-test)\.json", "", Record),
        (Witness, r"weights/verified/HEX{64}(-\d+)?\.json", "", Record),
        (Witness, r"work/WORKSPACE\.lock", "", LockFile),
        (Witness, r"sources/HEX{40}\.lock", "", LockFile),
        (Witness, r"pages/HEX{10}\.lock", "", LockFile),
        (Witness, r"prefix-cache/HEX{16}\.lock", "", LockFile),
        (Witness, r"toolchains/install\.lock", "", LockFile),
        (Witness, r"synthetic/[\d.]+/lock", "", LockFile),
        (Witness, r"(measuring|weights|promoted)\.lock", "", LockFile),
    ]
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Belonging {
    pub kind: Kind,
    pub path: PathBuf,
    pub lock: Option<PathBuf>,
}

/// All that is ours, in an order in which it can be removed.
pub fn of(home: &Home) -> Result<Vec<Belonging>> {
    let (root, mut found) = (home.root(), Vec::new());
    let top = files::entries(root)?;
    for &(kind, form, lock, proof) in RULES {
        let (whole, start) = (pattern(form), pattern(form.split('/').next().unwrap_or(form)));
        let depth = form.matches('/').count();
        // A link is followed only at the top, where it puts a whole folder of ours on another disk.
        let folders = top.iter().filter(|path| start.is_match(&within(root, path)));
        for path in folders.flat_map(|folder| WalkDir::new(folder).min_depth(depth).max_depth(depth)).flatten() {
            let (name, path) = (within(root, path.path()), path.into_path());
            let lock = (!lock.is_empty()).then(|| root.join(&*whole.replace(&name, lock)));
            if whole.is_match(&name) && proof.holds(&path, lock.as_deref()) {
                let paths = if let Proof::Holding(form) = proof { ours_in(&path, form) } else { vec![path] };
                found.extend(paths.into_iter().map(|path| Belonging { kind, path, lock: lock.clone() }));
            }
        }
    }
    found.sort();
    found.dedup();
    Ok(found)
}

/// Removes the paths of this form from `dir`, and `dir` too if it holds no other.
pub fn clear(dir: &Path, form: &str) -> Result<()> {
    ours_in(dir, form).iter().try_for_each(|path| files::remove(path))
}

/// Whether a build of this name would be known as ours even when it is damaged.
pub fn is_build_id(id: &str) -> bool {
    static BUILD_ID: LazyLock<Regex> = LazyLock::new(|| pattern("WORKSPACE-HEX{10}"));
    BUILD_ID.is_match(id)
}

/// The folder itself if all in it has this form, or else the files that have.
fn ours_in(dir: &Path, form: &str) -> Vec<PathBuf> {
    let (form, inside) = (pattern(form), WalkDir::new(dir).min_depth(1).into_iter().flatten());
    let (ours, others): (Vec<_>, Vec<_>) = inside.partition(|entry| form.is_match(&within(dir, entry.path())));
    if others.is_empty() && dir.is_dir() && !dir.is_symlink() {
        return vec![dir.to_owned()];
    }
    ours.into_iter().filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

impl Proof {
    fn holds(self, path: &Path, lock: Option<&Path>) -> bool {
        let file = path.symlink_metadata().ok().filter(|file| file.is_file());
        match self {
            Self::LinkToBuild => fs::read_link(path).is_ok_and(|target| target.starts_with("builds")),
            Self::Noted => !path.is_dir() && is_noted(path).unwrap_or(false),
            _ if path.is_symlink() => false,
            Self::Locked | Self::Holding(_) => lock.is_some_and(Path::is_file),
            Self::Manifest => record(&path.join("manifest.json")).is_some_and(|manifest| {
                manifest["cpu_features"].is_array() && manifest["id"].as_str().map(AsRef::as_ref) == path.file_stem()
            }),
            Self::Record => record(path).is_some(),
            Self::Rendering => record(&path.with_extension("json")).is_some(),
            Self::Private => file.is_some_and(|file| file.mode() & 0o777 == 0o600),
            Self::LockFile => file.is_some_and(|file| file.len() <= 16),
        }
    }
}

/// A folder of weights has the start of their digest as its name, and their notes have all of it.
fn is_noted(file: &Path) -> Option<bool> {
    let folder = file.parent()?;
    let (notes, digest) = (folder.with_file_name("verified"), folder.file_name()?.to_str()?);
    let about_folder = files::entries(&notes).ok()?.into_iter().filter(|note| within(&notes, note).starts_with(digest));
    let mut noted = about_folder.filter_map(|note| Some(PathBuf::from(record(&note)?["path"].as_str()?)));
    Some(noted.any(|path| path.file_name() == file.file_name()))
}

fn record(path: &Path) -> Option<Value> {
    let record: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    record["format"].is_u64().then_some(record)
}

fn pattern(form: &str) -> Regex {
    let form = form.replace("WORKSPACE", WORKSPACE).replace("HEX", "[0-9a-f]");
    Regex::new(&format!("^(?:{form})$")).expect("the forms are constants")
}

fn within(dir: &Path, path: &Path) -> String {
    path.strip_prefix(dir).unwrap_or(path).to_string_lossy().into_owned()
}
