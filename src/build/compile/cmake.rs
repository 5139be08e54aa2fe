//! CMake and Ninja, driven from a child copy of this program.
//!
//! The cmake crate panics on failure and writes to our stdout. In a child, that becomes an exit code and a log.

use super::workspace::Workspace;
use crate::base::child;
use crate::base::files::{self, Lock};
use crate::base::progress::Progress;
use crate::build::backend::Backend;
use crate::build::toolchain::BuildTools;
use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use signal_hook::{consts::SIGTERM, iterator::Signals};
use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::{fs::symlink, process::CommandExt};
use std::path::PathBuf;
use std::process::Command;

/// The hidden subcommand that calls [`run_as_child`].
pub const SUBCOMMAND: &str = "run-cmake";

/// Variables that would change the result without changing the build's id.
const UNKEYED_VARIABLES: [&str; 6] =
    ["CUDAFLAGS", "LDFLAGS", "CMAKE_TOOLCHAIN_FILE", "CMAKE_PREFIX_PATH", "NINJA_STATUS", "MAKEFLAGS"];

#[derive(Serialize, Deserialize)]
pub(super) enum Goal {
    Targets(Vec<String>),
    /// The objects of these files of the tree, and nothing else.
    ObjectsOf(Vec<PathBuf>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub workspace: Workspace,
    pub defines: BTreeMap<String, String>,
    pub goal: Goal,
    pub gives_way: bool,
}

/// As many jobs as there are cores, if memory allows.
pub fn jobs(backend: Backend, available_memory: u64, cores: usize) -> usize {
    cores.min((available_memory / memory_per_job(backend)) as usize).max(1)
}

/// Bytes to allow for one compiler.
pub fn memory_per_job(backend: Backend) -> u64 {
    if backend == Backend::Cuda { 3 << 30 } else { 3 << 29 }
}

/// Configures and compiles. `false` means that the log says why not.
pub(super) fn run(mut task: Task, lock: &Lock, tools: &BuildTools, jobs: usize) -> Result<bool> {
    let workspace = &task.workspace;
    // CMake writes build.ninja last. Without it, what CMake learned about the compilers may be half written.
    let rules = workspace.objects().join("build.ninja");
    if !rules.exists() {
        files::remove_file(&workspace.objects().join("CMakeCache.txt"))?;
        files::remove_tree(&workspace.objects().join("CMakeFiles"))?;
    }
    task.defines.insert("CMAKE_MAKE_PROGRAM".into(), tools.ninja.display().to_string());
    // ggml would find a ccache that is not on PATH, and then run it by its bare name.
    task.defines.entry("GGML_CCACHE".into()).or_insert(if tools.has_ccache { "ON" } else { "OFF" }.into());

    let (output, writer) = io::pipe()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("ambient-engine").arg(SUBCOMMAND).arg(serde_json::to_string(&task)?).process_group(0);
    // As their stdin, the lock outlives us for as long as CMake and Ninja do.
    command.stdin(lock.share()?).stdout(writer.try_clone()?).stderr(writer);
    for name in UNKEYED_VARIABLES {
        command.env_remove(name);
    }
    command.env("CMAKE", &tools.cmake).env("NUM_JOBS", jobs.to_string()).env("LC_ALL", "C").env("RUST_BACKTRACE", "0");
    command.envs(tools.cargo_variables.clone());
    command.env("CC", &task.defines["CMAKE_C_COMPILER"]).env("CXX", &task.defines["CMAKE_CXX_COMPILER"]);
    command.env("PATH", path_with_gcc(workspace, &task.defines["CMAKE_C_COMPILER"])?);
    // ccache then serves every workspace, and llama.cpp takes no version from a repository that encloses ours.
    command.env("CCACHE_BASEDIR", &workspace.root).env("GIT_CEILING_DIRECTORIES", &workspace.root);
    let mut child = command.spawn().context("starting CMake")?;
    drop(command);

    let followed = follow(output, workspace);
    if followed.is_err() {
        child::signal(child.id(), Signal::TERM).ok();
    }
    let succeeded = child.wait()?.success();
    let configured_soundly = matches!(followed, Ok(true)) && !files::is_nearly_full(&workspace.root);
    if !succeeded && !configured_soundly {
        files::remove_file(&rules)?;
    }
    followed.map(|_| succeeded)
}

/// CMake finds the toolkit by running nvcc with no host compiler named, which fails unless PATH has a `gcc`.
fn path_with_gcc(workspace: &Workspace, cc: &str) -> Result<OsString> {
    let link = workspace.root.join("fallback/gcc");
    let dir = files::create_parent(&link)?.to_owned();
    if !link.is_symlink() {
        symlink(cc, &link).with_context(|| format!("creating {}", link.display()))?;
    }
    Ok(env::join_paths(env::split_paths(&env::var_os("PATH").unwrap_or_default()).chain([dir]))?)
}

/// Copies the child's output to the log and shows its progress. Returns whether CMake finished configuring.
fn follow(output: io::PipeReader, workspace: &Workspace) -> Result<bool> {
    let writing = || format!("writing {}", workspace.log().display());
    let mut log = File::create(workspace.log()).with_context(writing)?;
    let (mut progress, mut configured) = (Progress::steps("Compiling"), false);
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
        log.write_all(line.as_bytes()).with_context(writing)?;
        configured |= line.starts_with("-- Build files have been written");
        if let Some((done, total)) = ninja_step(&line) {
            progress.set(done, total);
        }
    }
    Ok(configured)
}

fn ninja_step(line: &str) -> Option<(u64, u64)> {
    let (done, total) = line.strip_prefix('[')?.split_once(']')?.0.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?))
}

/// The child's side of [`run`].
pub fn run_as_child(task: &str) -> Result<()> {
    let task: Task = serde_json::from_str(task)?;
    if task.gives_way {
        child::give_way();
    }
    stop_with_parent()?;
    let mut cmake = cmake::Config::new(task.workspace.source());
    cmake.out_dir(&task.workspace.root).target(env!("HOST_TRIPLE")).host(env!("HOST_TRIPLE")).profile("Release");
    cmake.generator("Ninja").configure_arg("--no-warn-unused-cli");
    for (name, value) in &task.defines {
        cmake.define(name, value);
    }
    let targets = match task.goal {
        Goal::Targets(targets) => targets,
        Goal::ObjectsOf(files) => {
            cmake.build_target("build.ninja").build();
            cmake.always_configure(false);
            task.workspace.objects_of(&files)?
        }
    };
    let (first, others) = targets.split_first().context("there is nothing to build")?;
    cmake.build_target(first);
    for target in others {
        cmake.build_arg(target);
    }
    cmake.build();
    Ok(())
}

/// However the parent ends, asks our process group to stop. Ninja then removes its unfinished outputs.
fn stop_with_parent() -> Result<()> {
    let mut signals = Signals::new([SIGTERM])?;
    std::thread::spawn(move || {
        signals.forever().next();
        child::signal_group(std::process::id(), Signal::TERM).ok();
        std::process::exit(1);
    });
    set_parent_process_death_signal(Some(Signal::TERM))?;
    // If the parent died before that call, its end of the pipe is closed and this write fails.
    Ok(writeln!(io::stdout(), "ambient-engine {}", env!("CARGO_PKG_VERSION"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_follow_memory_up_to_the_number_of_cores() {
        const GIB: u64 = 1 << 30;
        assert_eq!([GIB, 13 * GIB, 256 * GIB].map(|memory| jobs(Backend::Cuda, memory, 32)), [1, 4, 32]);
        assert_eq!(jobs(Backend::Cpu, 13 * GIB, 32), 8);
    }
}
