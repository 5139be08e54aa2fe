use super::patch::Patches;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::build::backend::Backend;
use crate::build::compile::fallback::{Order, SECOND_TREE};
use crate::build::compile::{self, Job, Outcome, Request, architecture};
use crate::build::store::{Age, Build, Manifest, Store};
use crate::build::toolchain::Search;
use crate::cli::output::{emit, emit_json};
use anyhow::{Context, Result, anyhow, ensure};
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// Print the build's id, directory, server, patched source and manifest as JSON.
    #[arg(long)]
    json: bool,
    /// Only compile the files that the engine adds or hooks, and add nothing to the store.
    #[arg(long, conflicts_with_all = ["json", "stock"])]
    check: bool,
    /// Build this release's engine as the active build was made, for the next launch to try in its place.
    #[arg(long, conflicts_with_all = ["json", "check"])]
    upgrade: bool,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Options {
    /// Compute capabilities, such as 86 (RTX 3090) or 86,89. [default: the cards found, else 86,89]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = architecture::parse)]
    arch: Vec<u32>,
    /// Where the model runs. [default: cuda; for `up`, vulkan if only that finds a GPU]
    #[arg(long)]
    pub backend: Option<Backend>,
    #[command(flatten)]
    pub patches: Patches,
    /// Build the tree without the engine.
    #[arg(long)]
    stock: bool,
    /// Build a checkout of your own instead of the pinned commit. It is copied, never changed.
    #[arg(long, value_name = "DIR")]
    src: Option<PathBuf>,
    /// Compile for any x86-64 processor with AVX2, not for this one.
    #[arg(long)]
    portable: bool,
    /// Compilers to run at once. [default: as many as cores and free memory allow]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// A further CMake option, such as GGML_CUDA_FA_ALL_QUANTS=ON. May be repeated.
    #[arg(long, short = 'D', value_name = "NAME=VALUE", value_parser = parse_define)]
    define: Vec<(String, String)>,
    /// A further CMake target to compile and publish, such as llama-quantize. May be repeated.
    #[arg(long, value_name = "NAME")]
    target: Vec<String>,
    /// The nvcc to use. [default: CUDACXX, else the first that works in CUDA_HOME, on PATH or in /usr/local]
    #[arg(long, value_name = "PATH")]
    nvcc: Option<PathBuf>,
    /// Use the private toolchain from conda-forge even if the system's would do.
    #[arg(long, conflicts_with = "nvcc")]
    managed: bool,
    /// Install missing compilers and build tools from conda-forge without asking.
    #[arg(long, short)]
    yes: bool,
}

fn parse_define(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).context("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Options {
    pub fn backend(&self) -> Backend {
        self.backend.unwrap_or(Backend::Cuda)
    }

    /// Whether they leave the backend open. `--arch` and `--nvcc` ask for CUDA.
    pub fn suits_any_backend(&self) -> bool {
        self.backend.is_none() && self.arch.is_empty() && self.nvcc.is_none()
    }

    pub fn stock_prism(yes: bool) -> Self {
        let mut options = Self { stock: true, yes, ..Self::default() };
        options.patches.tree.upstream = Some("prism".to_owned());
        options.patches.tree.pins = crate::base::host::variable("AMBIENT_ENGINE_PINS").map(PathBuf::from);
        options
    }

    /// Takes from another build whatever these options leave open.
    pub fn like(mut self, other: &Manifest) -> Self {
        self.patches.tree.upstream.get_or_insert_with(|| other.upstream.clone());
        if *self.backend.get_or_insert(other.backend) == other.backend {
            if self.arch.is_empty() {
                self.arch.clone_from(&other.architectures);
            }
            self.define = other.defines.clone().into_iter().chain(self.define).collect();
        }
        self
    }

    /// The options that made `old`.
    pub fn repeating(self, old: &Build) -> Self {
        let made = old.manifest.provenance.clone().unwrap_or_default();
        let nvcc = made.nvcc.filter(|nvcc| nvcc.is_file());
        Self { portable: made.portable, target: made.extra_targets, nvcc, managed: made.managed, ..self }
            .like(&old.manifest)
    }

    /// What `up` is to build, given the build that is active.
    pub fn order(self, home: &Home, active: Option<Build>) -> Result<Order> {
        // A file of the user's own pins need not have the second tree.
        let second = (!self.names_a_tree()).then(|| self.clone().on_second_tree().request(home).ok()).flatten();
        Ok(Order::new(self.request(home)?, second, active))
    }

    pub fn on_second_tree(mut self) -> Self {
        self.patches.tree.upstream = Some(SECOND_TREE.to_owned());
        self
    }

    /// Whether the user has chosen the source, so that no other may stand in for it.
    pub fn names_a_tree(&self) -> bool {
        self.patches.tree.upstream.is_some() || self.src.is_some() || self.stock
    }

    /// Whether any option says what to build, as opposed to how.
    pub fn names_a_build(&self) -> bool {
        *self != Self { jobs: self.jobs, yes: self.yes, ..Self::default() }
    }

    pub fn request(self, home: &Home) -> Result<Request> {
        let backend = self.backend();
        ensure!(self.arch.is_empty() || backend == Backend::Cuda, "--arch applies only to --backend cuda");
        let mut search = Search::from_env(home, self.nvcc.as_deref());
        search.managed.has_consent = self.yes;
        Ok(Request {
            pin: self.patches.tree.pin()?,
            source: self.src,
            engine: (!self.stock).then(|| self.patches.series()).transpose()?,
            backend,
            architectures: self.arch,
            portable: self.portable,
            defines: self.define.into_iter().collect(),
            extra_targets: self.target,
            jobs: self.jobs.map(NonZeroUsize::get),
            search: if self.managed { search.only_managed() } else { search },
            on_trial: false,
        })
    }

    pub fn build(self, home: &Home) -> Result<Outcome> {
        let outcome = compile::run(home, &self.request(home)?)?;
        say!("{outcome}");
        Ok(outcome)
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let home = Home::from_env()?;
        if self.check {
            let objects = Job::prepare(&home, &self.options.request(&home)?)?.check()?;
            return emit(&format!("The engine's files and the hooked ones compile, into {objects} objects"));
        }
        if self.upgrade {
            return upgrade(&home, self.options);
        }
        let outcome = self.options.build(&home)?;
        if let Some(id) = Store::new(&home).promoted_id().filter(|id| *id != outcome.build.manifest.id) {
            say!("note: `launch` runs {id} until `ambient-engine gate` promotes another build");
        }
        print(&outcome, self.json)
    }
}

/// The active build stays so until a launch has seen the new one answer.
fn upgrade(home: &Home, options: Options) -> Result<()> {
    ensure!(!options.names_a_build(), "--upgrade repeats the active build's options, and takes only --jobs and --yes");
    let old = Store::new(home).require_active()?.build;
    if old.age() != Age::Replaceable {
        if let Some((fact, remedy)) = old.outdated() {
            return Err(anyhow!(fact)).hint(remedy);
        }
        say!("Build {} needs no upgrade", old.manifest.id);
        return emit(&old.server().to_string_lossy());
    }
    let mut order = options.repeating(&old).order(home, Some(old.clone()))?;
    order.first.on_trial = true;
    let new = order.fill(&Job::prepare(home, &order.first)?)?;
    old.name_successor(&new)?;
    say!("The next launch, or restart of a service, tries {} in place of {}", new.manifest.id, old.manifest.id);
    emit(&new.server().to_string_lossy())
}

pub(super) fn print(outcome: &Outcome, as_json: bool) -> Result<()> {
    if as_json { emit_json(outcome) } else { emit(&outcome.server.to_string_lossy()) }
}
