//! Packing a build, with the libraries that it would otherwise leave behind.

use super::{CONTENTS, Contents, FORMAT, Member, TRAVELLING, licences};
use crate::base::digest::{self, Hashing};
use crate::base::files;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::build::store::{Build, Manifest, Provenance};
use anyhow::{Context, Result, anyhow};
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

/// They come with a toolkit and not with the driver.
const CUDA_LIBRARIES: [&str; 2] = ["libcudart", "libcublas"];
const LEVEL: i32 = 9;

/// Writes the archive by one rename, and returns its SHA-256.
pub fn export(home: &Home, build: &Build, given_licences: &[PathBuf], to: &Path) -> Result<String> {
    let _use = build.keep();
    build.require_whole()?;
    let (mut members, mut sources) = (BTreeMap::new(), borrowed_libraries(home, build)?);
    let libraries = sources.iter().map(|(name, path)| (is_cudas(name.trim_start_matches("bin/")), path.as_path()));
    sources.extend(licences::of(libraries, given_licences)?);
    let roots = TRAVELLING.iter().map(|name| build.dir.join(name)).filter(|path| path.exists());
    for entry in roots.flat_map(WalkDir::new) {
        let path = entry?.into_path();
        let name = path.strip_prefix(&build.dir)?.to_string_lossy().into_owned();
        match fs::read_link(&path) {
            Ok(target) => drop(members.insert(name, Member::Link(target.to_string_lossy().into_owned()))),
            Err(_) if path.is_file() => drop(sources.insert(name, path)),
            Err(_) => {}
        }
    }
    for (name, path) in &sources {
        members
            .insert(name.clone(), Member::File { size: open(path)?.metadata()?.len(), sha256: digest::of_file(path)? });
    }
    // The path of this machine's nvcc means nothing there.
    let provenance = build.manifest.provenance.clone().map(|made| Provenance { nvcc: None, ..made });
    let (machine, manifest) =
        (std::env::consts::ARCH.to_owned(), Manifest { provenance: None, ..build.manifest.clone() });
    let contents = Contents { format: FORMAT, machine, manifest, provenance, members };

    let write = || {
        let mut scratch = tempfile::Builder::new();
        let scratch = scratch.permissions(Permissions::from_mode(0o644)).tempfile_in(files::create_parent(to)?)?;
        let sha256 = pack(&contents, &sources, scratch.as_file())?;
        scratch.as_file().sync_all()?;
        scratch.persist(to)?;
        anyhow::Ok(sha256)
    };
    write().with_context(|| format!("writing {}", to.display()))
}

fn pack(contents: &Contents, sources: &BTreeMap<String, PathBuf>, to: &File) -> Result<String> {
    let mut encoder = zstd::Encoder::new(Hashing::new(to), LEVEL)?;
    encoder.include_checksum(true)?;
    let (mut archive, folder) = (Builder::new(encoder), Path::new(&contents.manifest.id));
    let listing = serde_json::to_vec_pretty(contents)?;
    append(&mut archive, &folder.join(CONTENTS), listing.len() as u64, &listing[..])?;
    for (name, member) in &contents.members {
        match member {
            Member::File { size, .. } => append(&mut archive, &folder.join(name), *size, open(&sources[name])?)?,
            Member::Link(target) => {
                archive.append_link(&mut header(EntryType::Symlink, 0), folder.join(name), target)?
            }
        }
    }
    Ok(archive.into_inner()?.finish()?.finish())
}

fn append(archive: &mut Builder<impl Write>, path: &Path, size: u64, bytes: impl Read) -> io::Result<()> {
    let mut header = header(EntryType::Regular, size);
    header.set_mode(if path.iter().any(|part| part == "bin") { 0o755 } else { 0o644 });
    archive.append_data(&mut header, path, bytes)
}

/// With no owner and no time, so that one build always gives the same bytes.
fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o777);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("reading {}", path.display()))
}

fn is_cudas(library: &str) -> bool {
    CUDA_LIBRARIES.iter().any(|start| library.starts_with(start))
}

/// CUDA's and the managed toolchain's, by their names in the archive. A build looks beside itself first.
fn borrowed_libraries(home: &Home, build: &Build) -> Result<BTreeMap<String, PathBuf>> {
    let listing =
        Command::new("ldd").arg(build.server()).env_remove("LD_LIBRARY_PATH").output().context("running ldd")?;
    let mut libraries = BTreeMap::new();
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        let Some((name, place)) = line.trim().split_once(" => ") else { continue };
        let path = PathBuf::from(place.rsplit_once(" (").map_or(place, |(path, _)| path));
        if is_cudas(name) && !path.is_absolute() {
            return Err(anyhow!("the build needs {name}, which is gone")).hint("run `ambient-engine build` again");
        }
        if (is_cudas(name) || path.starts_with(home.toolchains())) && !build.dir.join("bin").join(name).exists() {
            libraries.insert(format!("bin/{name}"), path);
        }
    }
    Ok(libraries)
}
