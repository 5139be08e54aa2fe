//! Unpacking a build. Nothing is written that the listing does not name, and nothing is kept unless all of it is right.

use super::{CONTENTS, Contents, FORMAT, Member};
use crate::base::digest::{self, Hashing};
use crate::base::files::{self, Lock};
use crate::base::gpu;
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::compile::start_once;
use crate::build::store::{Backend, Build, Manifest, Store};
use crate::build::suitability::Wish;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use tar::{Archive, Entry, EntryType};

const MAX_CONTENTS_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 8 << 30;
const MAX_DEPTH: usize = 4;

#[derive(clap::Args)]
pub struct Checks {
    /// The SHA-256 that `export` printed.
    #[arg(long, value_name = "HEX")]
    sha256: Option<String>,
    /// Do not ask for a card and a driver that suit the build.
    #[arg(long)]
    any_card: bool,
}

/// The build, and whether the store already had it.
pub fn import(home: &Home, path: &Path, checks: &Checks) -> Result<(Build, bool)> {
    let open = || File::open(path).with_context(|| format!("opening {}", path.display()));
    let damaged = |error: anyhow::Error| match files::is_disk_full(&error) {
        true => error,
        false => hinted(
            error.context(format!("{} is not a whole export of a build", path.display())),
            "copy it again, or make it again with `ambient-engine export`",
        ),
    };
    if let Some(wanted) = &checks.sha256 {
        let found = digest::of_file(path)?;
        if !found.eq_ignore_ascii_case(wanted.trim()) {
            return Err(damaged(anyhow!("its SHA-256 is {found}")));
        }
    }
    let unpacking = || anyhow::Ok(Archive::new(zstd::Decoder::new(open()?)?));
    // zstd checks its sum only at the end, and a damaged listing would give a false reason to refuse the build.
    io::copy(&mut unpacking()?.into_inner().take(MAX_BYTES), &mut io::sink()).map_err(|error| damaged(error.into()))?;
    let contents = read_contents(unpacking()?.entries()?.next()).map_err(damaged)?;
    if contents["format"] != FORMAT {
        return Err(anyhow!("the archive has format {}, not {FORMAT}", contents["format"]))
            .hint("upgrade ambient-engine");
    }
    let contents = checked(contents).map_err(damaged)?;
    require_suitable(&contents, checks.any_card)?;

    let Contents { manifest, provenance, mut members, .. } = contents;
    let (store, id) = (Store::new(home), manifest.id.clone());
    let _lock = Lock::acquire(&files::lock_path(&home.work().join(manifest.workspace())), &id)?;
    files::require_space(home.root(), size_of(&members), "the build")?;
    if let Some(build) = store.get(&id) {
        match build.require_whole() {
            Ok(()) => return build.touch().map(|()| (build, true)),
            Err(error) => say!("note: {error:#}, so the archive's files take its place"),
        }
    }
    let build = store.publish(Manifest { provenance, ..manifest }, false, |dir| {
        let mut archive = unpacking()?;
        let unpacked = archive.entries()?.skip(1).try_for_each(|entry| unpack(entry?, &id, &mut members, dir));
        unpacked.and_then(|()| finish(archive, &members)).map_err(damaged)?;
        start_once(&dir.join("bin/llama-server"), None).hint("or run `ambient-engine build` here")
    })?;
    Ok((build, false))
}

fn read_contents(first: Option<io::Result<Entry<impl Read>>>) -> Result<serde_json::Value> {
    let entry = first.context("it is empty")??;
    ensure!(entry.path()?.ends_with(CONTENTS), "it does not start with {CONTENTS}");
    Ok(serde_json::from_reader(io::BufReader::new(entry.take(MAX_CONTENTS_BYTES)))?)
}

fn checked(contents: serde_json::Value) -> Result<Contents> {
    let contents: Contents = serde_json::from_value(contents)?;
    let id = &contents.manifest.id;
    ensure!(is_name(id) && !id.contains('.') && id.contains('-'), "{id:?} is not a build's id");
    for (path, member) in &contents.members {
        let is_inside = path.split('/').all(is_name) && path.split('/').count() <= MAX_DEPTH;
        ensure!(is_inside, "the path {path:?} leaves the build's folder");
        ensure!(path.contains('/') || !path.ends_with(".json") || path == "page.json", "it may not hold {path}");
        if let Member::Link(target) = member {
            ensure!(path.starts_with("bin/") && is_name(target), "the link {path} leaves its folder");
        }
    }
    ensure!(size_of(&contents.members) <= MAX_BYTES, "it unpacks to more than {} GiB", MAX_BYTES >> 30);
    Ok(contents)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-+".contains(letter))
}

fn size_of(members: &BTreeMap<String, Member>) -> u64 {
    let size = |member: &Member| if let Member::File { size, .. } = member { *size } else { 0 };
    members.values().map(size).fold(0, u64::saturating_add)
}

fn require_suitable(Contents { machine, manifest, .. }: &Contents, any_card: bool) -> Result<()> {
    let ours = std::env::consts::ARCH;
    ensure!(machine == ours, "the build is for {} processors, and this is {ours}", machine.escape_debug());
    Build { dir: Default::default(), manifest: manifest.clone() }.check_cpu()?;
    if manifest.backend != Backend::Cuda || any_card {
        return Ok(());
    }
    let inventory = gpu::inventory().and_then(|found| found.context("no NVIDIA driver was found"));
    let verdict = inventory.and_then(|inventory| inventory.judge(&Wish { build: Some(manifest), ..Wish::default() }));
    verdict.map(drop).hint("--any-card imports it regardless, as for a container's image")
}

/// Writes one member, and strikes it off the listing.
fn unpack(mut entry: Entry<impl Read>, id: &str, members: &mut BTreeMap<String, Member>, dir: &Path) -> Result<()> {
    let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    let listed = path.strip_prefix(&format!("{id}/")).and_then(|name| members.remove_entry(name));
    let (name, member) = listed.with_context(|| format!("it holds {path:?}, which its listing does not"))?;
    let to = dir.join(&name);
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

/// Reading to the end lets zstd check its own sum, which covers the listing too.
fn finish(archive: Archive<impl Read>, missing: &BTreeMap<String, Member>) -> Result<()> {
    let rest = io::copy(&mut archive.into_inner().take(MAX_CONTENTS_BYTES), &mut io::sink())?;
    ensure!(rest < MAX_CONTENTS_BYTES, "it goes on after its last member");
    missing.keys().next().map_or(Ok(()), |name| bail!("it lacks {name}"))
}
