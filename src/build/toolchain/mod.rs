//! Compilers and build tools: finding them, proving them, and installing private ones.

mod compiler;
mod conda;
mod cuda;
mod managed;
mod search;
mod shaders;
mod trial;

pub use compiler::Compiler;
pub use cuda::Toolkit;
pub use search::{BuildTools, Search};
pub use shaders::ShaderTools;

use super::suitability::numbers;
use crate::base::hint::{self, hinted};
use crate::base::progress::say;
use anyhow::{Context, Result, anyhow, ensure};
use managed::Component;
use std::path::Path;
use std::process::{Command, Stdio};

/// A host compiler, and for a CUDA build a toolkit that accepts it.
#[derive(Clone, Debug)]
pub struct Toolchain {
    pub compiler: Compiler,
    pub cuda: Option<Toolkit>,
}

/// What a CUDA build asks of its toolkit.
#[derive(Clone, Debug)]
pub struct CudaNeeds {
    pub architectures: Vec<u32>,
    /// The installed driver's version, if there is one.
    pub driver: Option<String>,
}

/// The first toolchain that works, and why each one before it does not.
type Survey = (Option<Toolchain>, Vec<anyhow::Error>);

/// Tries what is installed, in order of preference. A toolchain for which `is_proven` holds skips its trial compile.
pub fn survey(search: &Search, needs: Option<&CudaNeeds>, is_proven: &dyn Fn(&Toolchain) -> bool) -> Survey {
    let mut rejected = Vec::new();
    let compilers = sift(search.compilers(), &mut rejected);
    let candidates = match needs {
        None => compilers.into_iter().map(|compiler| Toolchain { compiler, cuda: None }).collect(),
        Some(needs) => {
            let toolkits = sift(search.toolkits(), &mut rejected);
            let pairs = toolkits.iter().map(|toolkit| {
                let mut compilers = compilers.clone();
                if search.managed.holds(&toolkit.nvcc) {
                    compilers.sort_by_key(|compiler| !search.managed.holds(&compiler.cxx));
                }
                toolkit.toolchains(needs, &compilers)
            });
            sift(pairs, &mut rejected).concat()
        }
    };
    let mut works = |toolchain: &Toolchain| {
        is_proven(toolchain) || trial::compile(toolchain, needs).map_err(|error| rejected.push(error)).is_ok()
    };
    (candidates.into_iter().find(|toolchain| works(toolchain)), rejected)
}

fn sift<T>(found: impl IntoIterator<Item = Result<T>>, rejected: &mut Vec<anyhow::Error>) -> Vec<T> {
    found.into_iter().filter_map(|item| item.map_err(|error| rejected.push(error)).ok()).collect()
}

/// A toolchain that works, installing the managed one if nothing else does and the user agrees.
pub fn provide(
    search: &Search,
    needs: Option<&CudaNeeds>,
    runs_cargo: bool,
    is_proven: &dyn Fn(&Toolchain) -> bool,
) -> Result<Toolchain> {
    let (chosen, rejected) = survey(search, needs, is_proven);
    for error in &rejected {
        let remedies: String = hint::hints(error).iter().map(|hint| format!("\n  {hint}")).collect();
        say!("note: {error:#}{remedies}");
    }
    if let Some(toolchain) = chosen {
        return Ok(toolchain);
    }

    let problem = if needs.is_some() { "no CUDA toolkit here works" } else { "no C++ compiler here works" };
    if search.is_users_choice() {
        let hint = "drop --nvcc, CUDACXX, CUDAHOSTCXX and CXX to search, or pass --managed for a private toolchain";
        return Err(hinted(anyhow!("the toolchain you chose does not work"), hint));
    }
    let mut wanted = vec![Component::GCC];
    wanted.extend(needs.map(managed::toolkit_for).transpose().context(problem)?);
    wanted.extend(search.missing_tools(runs_cargo));
    search.managed.install(&wanted).context(problem)?;

    // The same search as the next run's, which would otherwise choose another pair and compile everything again.
    let (chosen, mut rejected) = survey(search, needs, is_proven);
    chosen.ok_or_else(|| rejected.pop().unwrap_or(anyhow!(problem)).context("trying the managed toolchain"))
}

/// CMake, Ninja and perhaps Cargo, installing the managed ones if any is missing and the user agrees.
pub fn provide_build_tools(search: &Search, runs_cargo: bool) -> Result<BuildTools> {
    let missing = search.missing_tools(runs_cargo);
    let needed = missing.iter().map(|&component| match component {
        Component::RUST => "Cargo 1.89 or newer is needed",
        _ => "CMake 3.18 or newer and Ninja are needed",
    });
    search.managed.install(&missing).with_context(|| needed.collect::<Vec<_>>().join(", and "))?;
    let mut tools = search.build_tools().context("the managed CMake and Ninja do not run on this system")?;
    if runs_cargo {
        let cargo = search.cargo().context("the managed Cargo does not run on this system")?;
        let rustc = Some(cargo.with_file_name("rustc")).filter(|rustc| rustc.is_file());
        let home = search.managed.cargo_home(&cargo).filter(|_| std::env::var_os("CARGO_HOME").is_none());
        let variables = [("RUSTC", rustc), ("CARGO_HOME", home), ("CARGO", Some(cargo))];
        tools.cargo_variables = variables.into_iter().filter_map(|(name, path)| Some((name, path?))).collect();
    }
    Ok(tools)
}

/// What `program` prints when given one `argument`.
fn ask(program: &Path, argument: &str) -> Result<String> {
    let output = Command::new(program).arg(argument).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("running {}", program.display()))?;
    ensure!(output.status.success(), "`{} {argument}` ended with {}", program.display(), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
