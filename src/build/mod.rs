//! From a pinned tree to a build in the store: fetch, patch, compile, publish.

pub mod architecture;
pub mod compile;
pub mod diagnose;
mod package;
mod recipe;
mod workspace;

use crate::files;
use crate::hint::{Hint, hinted};
use crate::home::Home;
use crate::patch::{Changes, Series};
use crate::store::{Backend, Build, Store};
use crate::toolchain::{self, Consent, CudaNeeds, Search, Toolchain};
use crate::upstream::Pin;
use crate::{gpu, host};
use anyhow::{Result, anyhow};
use recipe::{Origin, Recipe};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use workspace::Workspace;

pub struct Request {
    pub pin: Pin,
    /// A tree of the user's own, taken in place of the pin's commit. It is only read.
    pub source: Option<PathBuf>,
    /// `None` for a stock build.
    pub engine: Option<Series>,
    pub backend: Backend,
    /// Empty for the cards of this machine.
    pub architectures: Vec<u32>,
    pub portable: bool,
    pub defines: BTreeMap<String, String>,
    pub extra_targets: Vec<String>,
    pub jobs: Option<usize>,
    pub search: Search,
    pub consent: Consent,
    /// Keeps the build from being run for being the newest.
    pub on_trial: bool,
}

pub struct Outcome {
    pub build: Build,
    /// The patched tree and CMake's directory, unless they have been pruned.
    pub source: Option<PathBuf>,
    pub objects: Option<PathBuf>,
    /// Whether the store already had the build.
    pub reused: bool,
}

/// Does whatever is missing of the build that `request` describes.
pub fn run(home: &Home, request: &Request) -> Result<Outcome> {
    let needs = (request.backend == Backend::Cuda).then(|| cuda_needs(&request.architectures)).transpose()?;
    let origin = Origin::of(request, home)?;
    let cpu_features = if request.portable { host::portable_features() } else { host::cpu_features()? };
    let architectures = needs.as_ref().map_or(&[][..], |needs| &needs.architectures);
    let recipe_with = |toolchain: &Toolchain| Recipe::new(request, &origin, toolchain, architectures, &cpu_features);

    let store = Store::new(home);
    let is_built = |toolchain: &Toolchain| store.get(&recipe_with(toolchain).manifest.id).is_some();
    let toolchain = toolchain::provide(&request.search, needs.as_ref(), request.consent, &is_built)?;
    let recipe = recipe_with(&toolchain);
    let id = &recipe.manifest.id;
    let workspace = Workspace::new(home.work().join(recipe.manifest.workspace()));
    let pristine = || origin.tree(home, &request.pin);

    if let Some(build) = store.get(id) {
        if !request.on_trial {
            build.touch()?;
        }
        if workspace.source().is_dir() && !workspace.holds(id) {
            let (tree, _lock) = (pristine()?, workspace.lock()?);
            workspace.mirror(&tree, &changes(request, &tree)?, id)?;
        }
        return Ok(outcome(build, &workspace, true));
    }

    announce(&toolchain, needs.as_ref());
    if request.backend == Backend::Vulkan && !request.search.has_program("glslc") {
        return Err(hinted(anyhow!("the Vulkan backend needs glslc"), "install the packages glslc and libvulkan-dev"));
    }
    let tools = toolchain::provide_build_tools(&request.search, request.consent)?;
    let tree = pristine()?;
    let changes = changes(request, &tree)?;

    let lock = workspace.lock()?;
    if let Some(build) = store.get(id) {
        return Ok(outcome(build, &workspace, true));
    }
    if !workspace.source().is_dir() {
        files::require_space(&home.work(), space_needed(&tree, request.backend)?, "this build")?;
    }
    workspace.mirror(&tree, &changes, id)?;
    let jobs = match request.jobs {
        Some(jobs) => jobs,
        None => compile::jobs(request.backend, host::available_memory()?, std::thread::available_parallelism()?.get()),
    };
    eprintln!("Compiling {id} with {jobs} jobs; the log is {}", workspace.log().display());
    if !compile::run(&workspace, &lock, &recipe, &tools, jobs)? {
        return Err(diagnose::explain(&workspace.log(), jobs, ways_on(request)));
    }
    let assemble = |dir: &Path| package::assemble(dir, &workspace, &recipe, &toolchain);
    let build =
        store.publish_with(recipe.manifest.clone(), Some(recipe::provenance(request)), request.on_trial, assemble)?;
    Ok(outcome(build, &workspace, false))
}

fn outcome(build: Build, workspace: &Workspace, reused: bool) -> Outcome {
    let existing = |dir: PathBuf| dir.is_dir().then_some(dir);
    Outcome { build, source: existing(workspace.source()), objects: existing(workspace.objects()), reused }
}

fn cuda_needs(requested: &[u32]) -> Result<CudaNeeds> {
    let gpus = gpu::query().unwrap_or_else(|error| {
        eprintln!("warning: {error:#}; compiling does not need it");
        None
    });
    let cards = gpus.as_ref().map_or(&[][..], |gpus| &gpus.cards);
    Ok(CudaNeeds { architectures: architecture::choose(requested, cards)?, driver: gpus.map(|gpus| gpus.driver) })
}

fn announce(toolchain: &Toolchain, needs: Option<&CudaNeeds>) {
    eprintln!("Using {} ({})", toolchain.compiler.cxx.display(), toolchain.compiler.version);
    let Some((toolkit, needs)) = toolchain.cuda.as_ref().zip(needs) else { return };
    let targets: Vec<_> = needs.architectures.iter().map(|number| format!("sm_{number}")).collect();
    eprintln!("Using {toolkit} for {}", targets.join(", "));
    for warning in toolkit.warnings(needs.driver.as_deref()) {
        eprintln!("warning: {warning}");
    }
    for number in needs.architectures.iter().filter(|number| !architecture::TESTED.contains(number)) {
        eprintln!("note: the engine has not been tested for sm_{number}");
    }
}

fn changes(request: &Request, tree: &Path) -> Result<Changes> {
    match (&request.engine, ways_on(request)) {
        (Some(series), Some(ways_on)) => series.changes(tree).hint(ways_on),
        _ => Ok(Changes::new(tree)),
    }
}

/// What is left to try when the engine does not fit a tree.
fn ways_on(request: &Request) -> Option<&'static str> {
    request.engine.as_ref().map(|_| match request.pin.name.as_str() {
        "mainline" if request.source.is_none() => "--stock builds this tree without the engine",
        _ => "--upstream mainline builds the engine on the tree it is tested on; --stock builds this tree without it",
    })
}

/// The tree's copy, its objects and the published build, as a multiple of the tree's size.
fn space_needed(tree: &Path, backend: Backend) -> Result<u64> {
    let sizes = workspace::source_files(tree)?.into_iter().map(|path| Ok(tree.join(path).symlink_metadata()?.len()));
    Ok(sizes.sum::<Result<u64>>()? * if backend == Backend::Cpu { 3 } else { 10 })
}
