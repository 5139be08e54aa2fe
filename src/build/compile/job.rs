//! One build, from the choice of its tools to its place in the store.

use super::blame::Scene;
use super::cmake::{self, Goal, Task};
use super::failure::{Failure, Misfit};
use super::page::variant::{self, Shows};
use super::page::{self, Page, Retry};
use super::recipe::{Local, Recipe};
use super::workspace::Workspace;
use super::{Outcome, Request, architecture, package};
use crate::base::files::{self, Lock};
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register;
use crate::base::{gpu, host};
use crate::build::backend::Backend;
use crate::build::diagnose;
use crate::build::patch::Changes;
use crate::build::store::{Build, Store};
use crate::build::toolchain::{self, CudaNeeds, Toolchain};
use crate::build::upstream::Unobtainable;
use crate::build::upstream::source_files;
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Job<'a> {
    pub(super) home: &'a Home,
    pub(super) request: &'a Request,
    local: Option<Local>,
    toolchain: Toolchain,
    recipe: Recipe,
}

impl<'a> Job<'a> {
    /// Finds or installs the tools. Every question to the user is asked here, before the long steps.
    pub fn prepare(home: &'a Home, request: &'a Request) -> Result<Self> {
        page::is_wanted()?;
        let needs = (request.backend == Backend::Cuda).then(|| cuda_needs(&request.architectures)).transpose()?;
        let local = request.source.as_ref().map(|tree| Local::read(tree, home)).transpose()?;
        let cpu_features = if request.portable { host::portable_features() } else { host::cpu_features()? };
        let recipe_with =
            |toolchain: &Toolchain| Recipe::new(request, local.as_ref(), toolchain, needs.as_ref(), &cpu_features);

        let store = Store::new(home);
        let is_built = |toolchain: &Toolchain| variant::exists(&store, &recipe_with(toolchain).manifest.id);
        let toolchain = toolchain::provide(&request.search, needs.as_ref(), request.runs_cargo(), &is_built)?;
        if !is_built(&toolchain) {
            announce(&toolchain, needs.as_ref());
            if let Some(tools) = request.shader_tools() {
                tools.provide(&request.search)?;
                say!("Using {tools}");
            }
            toolchain::provide_build_tools(&request.search, request.runs_cargo())?;
        }
        let recipe = recipe_with(&toolchain);
        Ok(Self { home, request, local, toolchain, recipe })
    }

    /// The id that the build has if no page is compiled into it.
    pub(super) fn id(&self) -> &str {
        &self.recipe.manifest.id
    }

    pub(super) fn run(&self, retry: Retry) -> Result<Outcome, Failure> {
        let is_whole = |build: &Build| {
            build.require_whole().inspect_err(|error| say!("note: {error:#}, so it is made again")).is_ok()
        };
        let built = |wanted: &[Shows]| variant::find(&Store::new(self.home), self.id(), wanted).filter(is_whole);
        let wanted = if page::is_wanted()? { Shows::Page } else { Shows::Notice };
        if let Some(build) = built(&[wanted, Shows::Own]) {
            return self.reuse(build);
        }
        let with_notice = built(&[Shows::Notice]);
        match (self.make(retry, with_notice.as_ref()), with_notice) {
            (Err(failure), Some(build)) => {
                say!("note: going on without the chat page, because adding it failed: {:#}", failure.error);
                self.reuse(build)
            }
            (outcome, _) => outcome,
        }
    }

    fn workspace(&self) -> Workspace {
        Workspace::of(self.home, &self.recipe.manifest)
    }

    fn reuse(&self, build: Build) -> Result<Outcome, Failure> {
        let (workspace, id) = (self.workspace(), &build.manifest.id);
        if !self.request.on_trial {
            build.touch()?;
        }
        if workspace.source().is_dir() && !workspace.holds(id) {
            let (tree, _lock) = (self.pristine()?, workspace.lock()?);
            workspace.mirror(&tree, &changes(self.request, &tree)?, None, id)?;
        }
        Ok(outcome(build, &workspace, true))
    }

    /// Compiles with the best page that can be had, unless that is a notice and `with_notice` has one already.
    fn make(&self, retry: Retry, with_notice: Option<&Build>) -> Result<Outcome, Failure> {
        let tree = self.pristine()?;
        let changes = changes(self.request, &tree)?;
        let mut page = Page::of(&tree, self.home, retry)?;
        loop {
            if let Some(build) = with_notice.filter(|_| page.as_ref().is_none_or(Page::is_notice)) {
                return self.reuse(build.clone());
            }
            match self.compile(&tree, &changes, page.as_ref())? {
                Some(outcome) => return Ok(outcome),
                None => page = page.and_then(Page::substitute),
            }
        }
    }

    /// Compiles the files that the engine adds or hooks, as a build would, and publishes nothing.
    pub fn check(&self) -> Result<usize> {
        let (tree, workspace) = (self.pristine().map_err(|failure| failure.error)?, self.workspace());
        let changes = changes(self.request, &tree).map_err(|failure| failure.error)?;
        let files: Vec<_> = changes.files().map(|(path, _)| path.to_owned()).collect();
        let lock = workspace.lock()?;
        workspace.mirror(&tree, &changes, None, self.id())?;
        if !self.run_compiler(&lock, &self.recipe, Goal::ObjectsOf(files.clone()))? {
            return Err(diagnose::explain(&workspace.log(), self.jobs()?, None));
        }
        Ok(workspace.objects_of(&files)?.len())
    }

    fn jobs(&self) -> Result<usize> {
        let (memory, cores) = (host::available_memory()?, std::thread::available_parallelism()?.get());
        Ok(self.request.jobs.unwrap_or(cmake::jobs(self.request.backend, memory, cores)))
    }

    /// `false` means that the log says why not.
    fn run_compiler(&self, lock: &Lock, recipe: &Recipe, goal: Goal) -> Result<bool> {
        let (workspace, jobs) = (self.workspace(), self.jobs()?);
        let tools = toolchain::provide_build_tools(&self.request.search, self.request.runs_cargo())?;
        say!("Compiling {} with {jobs} jobs; the log is {}", recipe.manifest.id, workspace.log().display());
        let is_serving = !register::entries(self.home).is_empty();
        cmake::run(Task { workspace, defines: recipe.defines.clone(), goal, gives_way: is_serving }, lock, &tools, jobs)
    }

    /// `None` if the tree's build would not take the page.
    fn compile(&self, tree: &Path, changes: &Changes, page: Option<&Page>) -> Result<Option<Outcome>, Failure> {
        let Self { home, request, toolchain, .. } = self;
        let (store, workspace, recipe) = (Store::new(home), self.workspace(), &self.recipe.showing(page));
        let id = &recipe.manifest.id;
        let lock = workspace.lock()?;
        if let Some(build) = store.get(id).filter(|build| build.require_whole().is_ok()) {
            return Ok(Some(outcome(build, &workspace, true)));
        }
        if !workspace.source().is_dir() {
            files::require_space(&home.work(), space_needed(tree, request.backend)?, "this build")?;
        }
        workspace.mirror(tree, changes, page, id)?;
        if !self.run_compiler(&lock, recipe, Goal::Targets(recipe.targets.clone()))? {
            let log = fs::read_to_string(workspace.log()).unwrap_or_default();
            if page.is_some() && page::is_refused(&log) {
                return Ok(None);
            }
            let is_ours = Scene { workspace: &workspace, pristine: tree, changes }.blames_engine(&log);
            let error = diagnose::explain(&workspace.log(), self.jobs()?, ways_on(request));
            return Err(Failure { error, misfit: is_ours.then_some(Misfit::Compile) });
        }
        let assemble = |dir: &Path| {
            package::assemble(dir, &workspace, recipe, toolchain)?;
            page.map_or(Ok(()), |page| variant::note(dir, self.id(), page))
        };
        let build = store.publish(recipe.manifest.clone(), request.on_trial, assemble);
        let build = build.map_err(misfit_if::<package::Unlinked>(Misfit::Compile))?;
        Ok(Some(outcome(build, &workspace, false)))
    }

    fn pristine(&self) -> Result<PathBuf, Failure> {
        let tree = self.local.as_ref().map_or_else(|| self.request.pin.pristine(self.home), |it| Ok(it.tree.clone()));
        tree.map_err(misfit_if::<Unobtainable>(Misfit::Fetch))
    }
}

fn misfit_if<Cause: std::error::Error + Send + Sync + 'static>(misfit: Misfit) -> impl Fn(anyhow::Error) -> Failure {
    move |error| Failure { misfit: error.is::<Cause>().then_some(misfit), error }
}

fn outcome(build: Build, workspace: &Workspace, reused: bool) -> Outcome {
    let [source, objects] = [workspace.source(), workspace.objects()].map(|dir| dir.is_dir().then_some(dir));
    Outcome { server: build.server(), build, source, objects, reused }
}

fn cuda_needs(requested: &[u32]) -> Result<CudaNeeds> {
    let gpus = gpu::query().inspect_err(|error| say!("warning: {error:#}; compiling does not need it")).ok().flatten();
    let cards = gpus.as_ref().map_or(&[][..], |gpus| &gpus.cards);
    Ok(CudaNeeds { architectures: architecture::choose(requested, cards)?, driver: gpus.map(|gpus| gpus.driver) })
}

fn announce(toolchain: &Toolchain, needs: Option<&CudaNeeds>) {
    say!("Using {} ({})", toolchain.compiler.cxx.display(), toolchain.compiler.version);
    let Some((toolkit, needs)) = toolchain.cuda.as_ref().zip(needs) else { return };
    let targets: Vec<_> = needs.architectures.iter().map(|number| format!("sm_{number}")).collect();
    say!("Using {toolkit} for {}", targets.join(", "));
    for warning in toolkit.warnings(needs.driver.as_deref()) {
        say!("warning: {warning}");
    }
    for number in needs.architectures.iter().filter(|number| !architecture::TESTED.contains(number)) {
        say!("note: the engine has not been tested for sm_{number}");
    }
}

fn changes(request: &Request, tree: &Path) -> Result<Changes, Failure> {
    let Some((series, ways_on)) = request.engine.as_ref().zip(ways_on(request)) else { return Ok(Changes::new(tree)) };
    series
        .changes_for(tree, request.backend)
        .hint(ways_on)
        .map_err(|error| Failure { error, misfit: Some(Misfit::Hooks) })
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
    let sizes = source_files(tree)?.into_iter().map(|path| Ok(tree.join(path).symlink_metadata()?.len()));
    Ok(sizes.sum::<Result<u64>>()? * if backend == Backend::Cpu { 3 } else { 10 })
}
