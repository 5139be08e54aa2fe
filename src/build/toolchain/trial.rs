//! A few seconds of compiling that meet the failures an hour's build would.

use super::{CudaNeeds, Toolchain};
use crate::base::hint::hinted;
use crate::build::diagnose::first_error;
use anyhow::{Context, Result, anyhow};
use std::fs;
use std::process::{Command, Stdio};

const HOST_PROGRAM: &str = "#include <filesystem>\nint main() { return std::filesystem::exists(\"\"); }\n";
const CUDA_PROGRAM: &str = include_str!("trial.cu");

/// Compiles and links a small program. It is not run, so no GPU is needed.
pub fn compile(toolchain: &Toolchain, needs: Option<&CudaNeeds>) -> Result<()> {
    let cxx = &toolchain.compiler.cxx;
    let (mut command, file, program, subject) = match toolchain.cuda.as_ref().zip(needs) {
        None => (Command::new(cxx), "trial.cpp", HOST_PROGRAM, cxx.display().to_string()),
        Some((toolkit, needs)) => {
            let mut nvcc = Command::new(&toolkit.nvcc);
            nvcc.arg("-ccbin").arg(cxx).arg("-lcublas");
            nvcc.args(needs.architectures.iter().map(|it| format!("-gencode=arch=compute_{it},code=sm_{it}")));
            nvcc.args(toolkit.library_dir.iter().flat_map(|dir| ["-L".as_ref(), dir.as_os_str()]));
            (nvcc, "trial.cu", CUDA_PROGRAM, format!("{toolkit} with {}", cxx.display()))
        }
    };
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join(file), program)?;
    command.args(["-std=c++17", file, "-o", "trial"]).current_dir(&dir).stdin(Stdio::null()).env("LC_ALL", "C");
    let output = command.output().with_context(|| format!("running {subject}"))?;
    if output.status.success() {
        return Ok(());
    }
    let log = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    Err(hinted(anyhow!("{subject}: a trial compile failed: {}", first_error(&log)), remedy(&log)))
}

fn remedy(log: &str) -> &'static str {
    if log.contains("exception specification is incompatible") {
        "this system's glibc is newer than the toolkit: use a newer toolkit, an older container, or --managed"
    } else if log.contains("unsupported GNU version") {
        "install the g++ version that the message names"
    } else if log.contains("cublas") {
        "install the toolkit's cuBLAS development package (libcublas-dev)"
    } else {
        "repair this toolchain, or pass --managed for a private one"
    }
}
