//! Reading an export's tar stream, which is untrusted. Nothing is written that the listing does not name.

use super::{CONTENTS, Contents, Member, TRAVELLING};
use crate::base::belongings::is_build_id;
use crate::base::digest::Hashing;
use crate::base::files;
use anyhow::{Context, Result, bail, ensure};
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use tar::{Archive, Entry, EntryType};

/// For the listing, for the headers of one member, and for what follows the last.
const MAX_FRAMING_BYTES: u64 = 1 << 20;
pub(super) const MAX_BYTES: u64 = 8 << 30;
const MAX_DEPTH: usize = 4;

/// The tar crate holds a member's long name in memory whatever its size, so it gets only as many bytes as are due.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(source, ration) = self;
        if ration.get() == 0 {
            return Err(io::Error::other(format!("it has over {} MiB outside its members", MAX_FRAMING_BYTES >> 20)));
        }
        source.take(ration.get()).read(buffer).inspect(|&count| ration.set(ration.get() - count as u64))
    }
}

/// The first member, which is all that this reads.
pub fn listing(tar: impl Read) -> Result<serde_json::Value> {
    let ration = Cell::new(MAX_FRAMING_BYTES);
    let mut archive = Archive::new(Rationed(tar, &ration));
    let entry = archive.entries()?.next().context("it is empty")??;
    let is_listing = entry.header().entry_type() == EntryType::Regular && entry.path()?.ends_with(CONTENTS);
    ensure!(is_listing, "it does not start with {CONTENTS}");
    Ok(serde_json::from_reader(io::BufReader::new(entry))?)
}

pub fn checked(listing: serde_json::Value) -> Result<Contents> {
    let contents: Contents = serde_json::from_value(listing)?;
    ensure!(is_build_id(&contents.manifest.id), "{:?} is not a build's id", contents.manifest.id);
    for (path, member) in &contents.members {
        let is_inside = path.split('/').all(is_name) && path.split('/').count() <= MAX_DEPTH;
        ensure!(is_inside, "the path {path:?} leaves the build's folder");
        if let Member::Link(target) = member {
            ensure!(path.starts_with("bin/") && is_name(target), "the link {path} leaves its folder");
        }
        ensure!(TRAVELLING.iter().any(|root| Path::new(path).starts_with(root)), "it may not hold {path}");
    }
    ensure!(contents.bytes() <= MAX_BYTES, "it unpacks to more than {} GiB", MAX_BYTES >> 30);
    Ok(contents)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-+".contains(letter))
}

/// Writes the members into `dir`. It reads to the end, where zstd checks its sum, which covers the listing too.
pub fn unpack(tar: impl Read, contents: &Contents, dir: &Path) -> Result<()> {
    let (ration, folder) = (Cell::new(2 * MAX_FRAMING_BYTES), format!("{}/", contents.manifest.id));
    let (mut archive, mut due) = (Archive::new(Rationed(tar, &ration)), contents.members.clone());
    let mut entries = archive.entries()?;
    entries.next().transpose()?;
    for entry in entries {
        let entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let listed = path.strip_prefix(&folder).and_then(|name| due.remove_entry(name));
        let (name, member) =
            listed.with_context(|| format!("it holds {:.200}, which its listing does not", format!("{path:?}")))?;
        ration.set(member.bytes() + 1);
        write(entry, &name, member, dir)?;
        ration.set(MAX_FRAMING_BYTES);
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    due.keys().next().map_or(Ok(()), |name| bail!("it lacks {name}"))
}

fn write(mut entry: Entry<impl Read>, name: &str, member: Member, dir: &Path) -> Result<()> {
    let to = dir.join(name);
    files::create_parent(&to)?;
    match (member, entry.header().entry_type()) {
        (Member::Link(target), EntryType::Symlink) => symlink(target, &to)?,
        (Member::File { size, sha256 }, EntryType::Regular) if size == entry.size() => {
            let mode = if name.starts_with("bin/") { 0o755 } else { 0o644 };
            let file = File::options().write(true).create_new(true).mode(mode).open(&to)?;
            let mut digest = Hashing::new(&file);
            io::copy(&mut entry, &mut digest)?;
            ensure!(digest.finish() == sha256, "{name} has the wrong bytes");
            file.sync_all()?;
        }
        _ => bail!("{name} is not what its listing says"),
    }
    Ok(())
}
