use super::selection::Selection;
use super::{emit, emit_json};
use crate::base::finding::Severity;
use crate::base::home::Home;
use crate::prove::gate::self_test::{self, Fallback};
use crate::prove::gate::ungated;
use crate::serve::launch::{self, Conduct};
use crate::setup::{Invocation, Setup};
use anyhow::{Context, Result};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    conduct: Conduct,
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
        let fallback = if request.settle()?.server.is_some() { Fallback::SameBuild } else { Fallback::AnyBuild(None) };
        let choice = self_test::choose(&home, &request, args.conduct, fallback)?;
        return launch::run(&home, &choice.request, args.conduct, ungated, |_| Ok(()));
    }
    let setup = Setup::resolve(&home, &request)?;
    let mut findings = setup.findings(Severity::Warning);
    if setup.profile.api_key.is_some() {
        findings.warn("the key is left out of the command", "run it with LLAMA_API_KEY set, or use --api-key-file");
    }
    findings.settle()?;
    let words = Invocation::new(&setup)?.words();
    let line = shlex::try_join(words.iter().map(String::as_str)).context("an argument holds a NUL");
    if args.json { emit_json(&words) } else { emit(&line?) }?;
    Ok(ExitCode::SUCCESS)
}
