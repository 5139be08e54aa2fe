use super::selection::Selection;
use super::{emit, emit_json};
use crate::base::finding::Severity;
use crate::base::home::Home;
use crate::build::store::Store;
use crate::cli::changeover;
use crate::prove::gate::self_test::{self, Fallback};
use crate::prove::gate::ungated;
use crate::serve::launch::{self, Conduct};
use crate::setup::{Invocation, Request, Setup};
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
        return serve(&home, &request, args.conduct);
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

/// The active build, unless `build --upgrade` has left a successor that answers.
fn serve(home: &Home, request: &Request, conduct: Conduct) -> Result<ExitCode> {
    let (store, names_a_server) = (Store::new(home), request.settle()?.server.is_some());
    let active = store.active().ok().flatten().filter(|_| !names_a_server).map(|active| active.build);
    let upgrade = active.and_then(|old| Some((store.successor_of(&old)?, old)));
    if let Some((new, old)) = &upgrade {
        let (wanted, mut has_answered) = (request.clone().with("server", new.server().display()), false);
        let ending = self_test::choose(home, &wanted, conduct, Fallback::LastGood(old)).and_then(|choice| {
            launch::run(home, &choice.request, conduct, ungated, |_| {
                has_answered = true;
                if choice.has_passed {
                    changeover::replace(&store, old, new);
                }
                Ok(())
            })
        });
        match ending {
            Err(error) if !has_answered => changeover::say_that_old_stays("launch", old, &error),
            ending => return ending,
        }
    }
    let fallback = if names_a_server { Fallback::SameBuild } else { Fallback::AnyBuild(None) };
    let choice = self_test::choose(home, request, conduct, fallback)?;
    launch::run(home, &choice.request, conduct, ungated, |_| {
        // Only now is the fault known to be the successor's, and not the machine's.
        upgrade.iter().for_each(|(_, old)| drop(old.forget_successor()));
        Ok(())
    })
}
