//! A host C++ compiler.

use super::{ask, numbers};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Compiler {
    pub cxx: PathBuf,
    pub cc: PathBuf,
    /// The first line of `--version`.
    pub version: String,
    /// `None` for Clang.
    pub gcc_major: Option<u32>,
    /// Where the C++ runtime lies, for a compiler that brings its own.
    pub runtime_dir: Option<PathBuf>,
}

impl Compiler {
    pub(super) fn probe(cxx: &Path) -> Result<Self> {
        let version = ask(cxx, "--version")?.lines().next().unwrap_or_default().to_owned();
        let gcc_major =
            if version.contains("clang") { None } else { numbers(&ask(cxx, "-dumpversion")?).first().copied() };
        let name = cxx.file_name().context("the compiler's path has no file name")?.to_string_lossy();
        let cc = cxx.with_file_name(name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc"));
        ensure!(cc != cxx && cc.is_file(), "{} has no C compiler beside it", cxx.display());
        let prefix = cxx.ancestors().nth(2).filter(|_| name.contains("-conda-"));
        Ok(Self { cxx: cxx.to_owned(), cc, version, gcc_major, runtime_dir: prefix.map(|prefix| prefix.join("lib")) })
    }
}
