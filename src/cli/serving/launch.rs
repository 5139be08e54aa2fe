use super::selection::Selection;
use super::{emit, emit_json};
use crate::finding::Severity;
use crate::home::Home;
use crate::launch::{self, Invocation, Options, Setup};
use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Wait for the GPU, and restart the server with back-off when it dies or stops making progress
    #[arg(long)]
    supervise: bool,
    /// Start even if the memory plan does not fit
    #[arg(long)]
    force: bool,
    /// Only print the command, quoted for a shell
    #[arg(long)]
    print: bool,
    /// With --print, give the command as a JSON array of strings
    #[arg(long, requires = "print")]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (home, request) = (Home::from_env()?, args.selection.request());
    if !args.print {
        return launch::run(&home, &request, Options { force: args.force, supervise: args.supervise }, |_| Ok(()));
    }
    let setup = Setup::resolve(&home, &request)?;
    let mut findings = setup.findings(Severity::Warning);
    if setup.profile.api_key.is_some() {
        findings.warn("the key is left out of the command", "run it with LLAMA_API_KEY set, or use --api-key-file");
    }
    findings.settle()?;
    let invocation = Invocation::new(&setup)?;
    if args.json { emit_json(&invocation.words()) } else { emit(&invocation.shell_line()?) }?;
    Ok(ExitCode::SUCCESS)
}
