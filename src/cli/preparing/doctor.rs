use crate::base::home::Home;
use crate::build::backend::Backend;
use crate::build::toolchain::Search;
use crate::cli::output::{emit, emit_json, exit_code};
use crate::cli::selection::Selection;
use crate::serve::doctor;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Where the model is to run. [default: the one that `up` would use]
    #[arg(long)]
    backend: Option<Backend>,
    /// Try this nvcc instead of searching.
    #[arg(long, value_name = "PATH")]
    nvcc: Option<PathBuf>,
    /// Print the checks as JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let home = Home::from_env()?;
        let search = Search::from_env(&home, self.nvcc.as_deref());
        let report = doctor::examine(&home, &search, self.backend, &self.selection.request())?;
        if self.json { emit_json(&report) } else { emit(&report.to_string()) }?;
        Ok(exit_code(report.is_healthy()))
    }
}
