//! The files of a published build, and proof that they start.

use super::blame::names_our_symbol;
use super::recipe::Recipe;
use super::workspace::Workspace;
use crate::base::files;
use crate::base::hint::hinted;
use crate::build::diagnose::first_error;
use crate::build::store::SHADER_CHECKS;
use crate::build::toolchain::{Toolchain, Toolkit};
use anyhow::{Context, Result, anyhow};
use std::fs::{self, File};
use std::os::unix::{fs::symlink, process::ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};

/// The server runs it on each new schema, from the folder of its own libraries.
const GRAMMAR_COMPILER: &str = "ambient-grammar";
const OUR_TEXTS: [(&str, &str); 2] =
    [("LICENSE", include_str!("../../../LICENSE")), ("NOTICE", include_str!("../../../NOTICE"))];

/// The new server lacks a symbol of the engine's. A CUDA build's linker lets that pass, so it shows only at the start.
#[derive(Debug, thiserror::Error)]
#[error("a part of the engine was not linked")]
pub struct Unlinked;

pub fn assemble(dir: &Path, workspace: &Workspace, recipe: &Recipe, toolchain: &Toolchain) -> Result<()> {
    for product in files::entries(&workspace.objects().join("bin"))? {
        let name = product.file_name().unwrap_or_default().to_string_lossy();
        let is_library = name.ends_with(".so") || name.contains(".so.");
        if is_library
            || [GRAMMAR_COMPILER, SHADER_CHECKS].contains(&&*name)
            || recipe.targets.iter().any(|target| *target == name)
        {
            copy(&product, &dir.join("bin").join(&*name))?;
        }
    }
    for (name, text) in OUR_TEXTS {
        files::write_atomically(&dir.join(name), text.as_bytes())?;
    }
    let source = workspace.source();
    copy(&source.join("LICENSE"), &dir.join("LICENSE.llama.cpp"))?;
    for root in [source, workspace.objects()] {
        for licence in files::entries(&root.join("licenses"))? {
            copy(&licence, &dir.join(licence.strip_prefix(&root)?))?;
        }
    }
    start_once(&dir.join("bin/llama-server"), toolchain.cuda.as_ref())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    files::create_parent(to)?;
    let copied = match fs::read_link(from) {
        Ok(target) => symlink(target, to),
        Err(_) => fs::copy(from, to).and_then(|_| File::open(to)?.sync_all()),
    };
    copied.with_context(|| format!("copying {}", from.display()))
}

/// Runs the copy that will be published, with every symbol bound and no help from the user's library path.
pub fn start_once(server: &Path, toolkit: Option<&Toolkit>) -> Result<()> {
    let stubs = tempfile::tempdir()?;
    let mut command = Command::new(server);
    command.arg("--version").stdin(Stdio::null()).env("LD_BIND_NOW", "1").env_remove("LD_LIBRARY_PATH");
    if let Some(stub) = toolkit.and_then(Toolkit::driver_stub) {
        symlink(stub, stubs.path().join("libcuda.so.1"))?;
        command.env("LD_LIBRARY_PATH", stubs.path());
    }
    let output = command.output().context("starting the new llama-server")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let lacks_only_a_driver =
        ["libcuda", "libvulkan"].iter().any(|name| complaint.contains(&format!("{name}.so.1: cannot open")));
    if output.status.success() || lacks_only_a_driver {
        return Ok(());
    }
    let error = anyhow!("the new llama-server does not start ({}): {}", output.status, first_error(&complaint));
    Err(if output.status.signal() == Some(signal_hook::consts::SIGILL) {
        hinted(error, "this processor lacks AVX2, which --portable assumes; build without it")
    } else if complaint.contains("cannot open shared object") {
        hinted(error, "install that library, or add its directory to /etc/ld.so.conf.d and run ldconfig")
    } else if complaint.lines().any(names_our_symbol) {
        error.context(Unlinked)
    } else {
        error
    })
}
