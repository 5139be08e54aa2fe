//! Where compilers and build tools are looked for.

use super::managed::{Component, Managed, TOOLKITS};
use super::{Compiler, Toolkit, ask, numbers};
use crate::base::home::Home;
use crate::base::{files, host};
use anyhow::{Result, anyhow};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The first CMake that can drive nvcc by architecture.
const OLDEST_CMAKE: [u32; 2] = [3, 18];
/// The `rust-version` of the engine's grammar library.
const OLDEST_CARGO: [u32; 2] = [1, 89];

#[derive(Clone)]
pub struct Search {
    path: Vec<PathBuf>,
    /// Where compilers and build tools may come from: PATH, or nowhere.
    tool_dirs: Vec<PathBuf>,
    /// Directories that may hold nvcc, in order of preference.
    toolkit_dirs: Vec<PathBuf>,
    /// The user's own choices, which end the search.
    pub nvcc: Option<PathBuf>,
    cxx: Option<PathBuf>,
    pub managed: Managed,
}

#[derive(Clone, Debug)]
pub struct BuildTools {
    pub cmake: PathBuf,
    pub ninja: PathBuf,
    pub has_ccache: bool,
    /// What Cargo is run with, in a build that runs it.
    pub cargo_variables: Vec<(&'static str, PathBuf)>,
}

impl Search {
    pub fn from_env(home: &Home, nvcc: Option<&Path>) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path: Vec<_> = std::env::split_paths(&path).filter(|dir| dir.is_absolute()).collect();
        let variable = |name| host::variable(name).map(PathBuf::from);
        let named_roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable);
        let installed = files::entries(Path::new("/usr/local")).unwrap_or_default().into_iter().rev();
        let installed = installed.filter(|dir| dir.to_string_lossy().starts_with("/usr/local/cuda"));
        let usual_roots = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from).into_iter().chain(installed);
        let bin = |root: PathBuf| root.join("bin");
        let resolve = |program: PathBuf| match program.components().count() {
            1 => programs(&path, program.clone()).next().unwrap_or(program),
            _ => std::path::absolute(&program).unwrap_or(program),
        };
        Self {
            toolkit_dirs: named_roots.map(bin).chain(path.clone()).chain(usual_roots.map(bin)).collect(),
            nvcc: nvcc.map(Path::to_owned).or_else(|| variable("CUDACXX")).map(resolve),
            cxx: variable("CUDAHOSTCXX").or_else(|| variable("CXX")).map(resolve),
            managed: Managed::new(home),
            tool_dirs: path.clone(),
            path,
        }
    }

    pub fn only_managed(&self) -> Self {
        Self { tool_dirs: Vec::new(), toolkit_dirs: Vec::new(), nvcc: None, cxx: None, ..self.clone() }
    }

    pub fn is_only_managed(&self) -> bool {
        self.toolkit_dirs.is_empty()
    }

    pub(super) fn is_users_choice(&self) -> bool {
        self.nvcc.is_some() || self.cxx.is_some()
    }

    /// On PATH, unless only managed tools are wanted.
    pub(super) fn tool(&self, name: &str) -> Option<PathBuf> {
        programs(&self.tool_dirs, name).next()
    }

    fn has_program(&self, name: &str) -> bool {
        programs(&self.path, name).next().is_some()
    }

    /// Every nvcc, best first.
    pub fn toolkits(&self) -> Vec<Result<Toolkit>> {
        let managed = TOOLKITS.iter().filter_map(|(component, ..)| self.managed.program(*component, "nvcc"));
        let found = programs(&self.toolkit_dirs, "nvcc").chain(managed);
        let mut toolkits = probe_each(self.nvcc.as_ref(), found, Toolkit::probe, "nvcc");
        toolkits.sort_by_key(|toolkit| toolkit.as_ref().is_ok_and(Toolkit::miscompiles));
        toolkits
    }

    /// The default compiler, then versioned ones from the newest, then the managed one.
    pub fn compilers(&self) -> Vec<Result<Compiler>> {
        let versioned = (9..=20).rev().map(|major| format!("g++-{major}"));
        let names = ["g++".to_owned()].into_iter().chain(versioned).chain(["c++".to_owned()]);
        let on_path = names.filter_map(|name| programs(&self.tool_dirs, name).next());
        let found = on_path.chain(self.managed.program(Component::GCC, "x86_64-conda-linux-gnu-g++"));
        probe_each(self.cxx.as_ref(), found, Compiler::probe, "g++")
    }

    pub fn build_tools(&self) -> Option<BuildTools> {
        Some(BuildTools {
            cmake: self.recent(Component::TOOLS, "cmake", &OLDEST_CMAKE)?,
            ninja: self.recent(Component::TOOLS, "ninja", &[])?,
            has_ccache: self.has_program("ccache") || self.has_program("sccache"),
            cargo_variables: Vec::new(),
        })
    }

    pub fn cargo(&self) -> Option<PathBuf> {
        self.recent(Component::RUST, "cargo", &OLDEST_CARGO)
    }

    pub(super) fn missing_tools(&self, runs_cargo: bool) -> Vec<Component> {
        let rust = (runs_cargo && self.cargo().is_none()).then_some(Component::RUST);
        self.build_tools().is_none().then_some(Component::TOOLS).into_iter().chain(rust).collect()
    }

    /// The first program of this name, on PATH or managed, whose version is `oldest` or later.
    fn recent(&self, component: Component, name: &str, oldest: &[u32]) -> Option<PathBuf> {
        let version = |banner: String| banner.split_whitespace().map(numbers).find(|version| version.len() > 1);
        let mut found = programs(&self.tool_dirs, name).chain(self.managed.program(component, name));
        found.find(|program| ask(program, "--version").ok().and_then(version).is_some_and(|it| it[..] >= *oldest))
    }
}

fn programs(dirs: &[PathBuf], name: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    dirs.iter().map(move |dir| dir.join(&name)).filter(|program| program.is_file())
}

/// Probes the user's choice alone, or else each distinct program found.
fn probe_each<T>(
    choice: Option<&PathBuf>,
    found: impl Iterator<Item = PathBuf>,
    probe: fn(&Path) -> Result<T>,
    name: &str,
) -> Vec<Result<T>> {
    if let Some(program) = choice {
        return vec![probe(program)];
    }
    let mut seen = BTreeSet::new();
    let distinct = found.filter(|program| seen.insert(program.canonicalize().ok()));
    let probed: Vec<_> = distinct.map(|program| probe(&program)).collect();
    if probed.is_empty() { vec![Err(anyhow!("no {name} was found"))] } else { probed }
}
