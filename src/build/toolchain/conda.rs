//! The `.conda` package format: a zip of two zstd tarballs, one of files and one of facts about them.

use crate::base::files;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use zip::ZipArchive;

#[derive(Deserialize)]
struct Paths {
    paths: Vec<PathEntry>,
}

#[derive(Deserialize)]
struct PathEntry {
    #[serde(rename = "_path")]
    path: PathBuf,
    /// The prefix that the package was built in, where the file mentions it.
    prefix_placeholder: Option<String>,
    file_mode: Option<String>,
}

/// Unpacks `package` into `dir`, with its files adjusted to run once `dir` has been renamed to `prefix`.
pub fn unpack(package: &Path, dir: &Path, prefix: &Path) -> Result<()> {
    let mut zip = ZipArchive::new(File::open(package)?)?;
    tarball(&mut zip, "pkg-")?.unpack(dir)?;
    let prefix = prefix.as_os_str().as_encoded_bytes();
    let name = package.file_stem().unwrap_or_default();
    for entry in read_facts(&mut zip, &dir.join("share/licenses").join(name))?.paths {
        let Some(placeholder) = entry.prefix_placeholder else { continue };
        let path = dir.join(entry.path);
        let is_binary = entry.file_mode.as_deref() == Some("binary");
        files::write_atomically(&path, &relocate(&fs::read(&path)?, placeholder.as_bytes(), prefix, is_binary)?)?;
    }
    Ok(())
}

fn tarball<'a>(zip: &'a mut ZipArchive<File>, kind: &str) -> Result<tar::Archive<impl Read + 'a>> {
    let index = (0..zip.len())
        .find(|&index| zip.by_index(index).is_ok_and(|member| member.name_raw().starts_with(kind.as_bytes())));
    let index = index.with_context(|| format!("it has no {kind}*.tar.zst"))?;
    Ok(tar::Archive::new(zstd::Decoder::new(zip.by_index(index)?)?))
}

/// Returns the package's list of files, and saves its licence texts in `licences`, for an export to take along.
fn read_facts(zip: &mut ZipArchive<File>, licences: &Path) -> Result<Paths> {
    let mut paths = None;
    for entry in tarball(zip, "info-")?.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if path == Path::new("info/paths.json") {
            paths = Some(serde_json::from_reader(entry)?);
        } else if let Some(name) = path.file_name().filter(|_| path.parent() == Some(Path::new("info/licenses"))) {
            files::create_parent(&licences.join(name))?;
            entry.unpack(licences.join(name))?;
        }
    }
    paths.context("it has no info/paths.json")
}

/// In a binary, offsets must not move, so each C string is padded back to its old length.
fn relocate(bytes: &[u8], placeholder: &[u8], prefix: &[u8], is_binary: bool) -> Result<Vec<u8>> {
    let limit = placeholder.len();
    ensure!(!is_binary || prefix.len() <= limit, "the toolchain's directory has a path longer than {limit} bytes");
    let (mut relocated, mut rest) = (Vec::with_capacity(bytes.len()), bytes);
    while let [byte, tail @ ..] = rest {
        if *byte == placeholder[0] && rest.starts_with(placeholder) {
            relocated.extend(prefix);
            rest = &rest[limit..];
            continue;
        }
        if is_binary && *byte == 0 {
            relocated.resize(bytes.len() - rest.len(), 0);
        }
        relocated.push(*byte);
        rest = tail;
    }
    Ok(relocated)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_shrinks_and_binaries_keep_their_offsets() {
        let bytes = b"a\0/placeholder/lib:/placeholder/x\0next\0";
        assert_eq!(
            relocate(bytes, b"/placeholder", b"/our/prefix", false).unwrap(),
            b"a\0/our/prefix/lib:/our/prefix/x\0next\0"
        );
        assert_eq!(
            relocate(bytes, b"/placeholder", b"/our/prefix", true).unwrap(),
            b"a\0/our/prefix/lib:/our/prefix/x\0\0\0next\0"
        );
        assert!(relocate(bytes, b"/placeholder", b"/a/much/longer/prefix", true).is_err());
    }
}
