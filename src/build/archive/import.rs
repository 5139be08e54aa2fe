//! Adding an exported build to the store. Nothing is kept unless all of it is right.

use super::{Contents, FORMAT, read};
use crate::base::files::{self, Lock};
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::{digest, gpu};
use crate::build::backend::Backend;
use crate::build::compile::start_once;
use crate::build::store::{Build, Manifest, Store};
use crate::build::suitability::Wish;
use anyhow::{Context, Result, anyhow, ensure};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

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
    let tar = || anyhow::Ok(zstd::Decoder::new(open()?)?);
    // zstd checks its sum only at the end, so a listing that settles the matter before unpacking may be a damaged one.
    let check_sum =
        || io::copy(&mut tar()?.take(read::MAX_BYTES), &mut io::sink()).map_err(|error| damaged(error.into()));
    let accept = || {
        let listing = read::listing(tar()?).map_err(damaged)?;
        if listing["format"] != FORMAT {
            return Err(anyhow!("the archive has format {}, not {FORMAT}", listing["format"]))
                .hint("upgrade ambient-engine");
        }
        let contents = read::checked(listing).map_err(damaged)?;
        require_suitable(&contents, checks.any_card)?;
        files::require_space(home.root(), contents.bytes(), "the build")?;
        Ok(contents)
    };
    let contents = accept().or_else(|refusal| check_sum().and(Err(refusal)))?;

    let (store, manifest) =
        (Store::new(home), Manifest { provenance: contents.provenance.clone(), ..contents.manifest.clone() });
    let _lock = Lock::acquire(&files::lock_path(&home.work().join(manifest.workspace())), &manifest.id)?;
    if let Some(build) = store.get(&manifest.id) {
        match build.require_whole() {
            Ok(()) => return check_sum().and_then(|_| build.touch()).map(|()| (build, true)),
            Err(error) => say!("note: {error:#}, so the archive's files take its place"),
        }
    }
    let build = store.publish(manifest, false, |dir| {
        read::unpack(tar()?, &contents, dir).map_err(damaged)?;
        start_once(&dir.join("bin/llama-server"), None).hint("or run `ambient-engine build` here")
    })?;
    Ok((build, false))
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
