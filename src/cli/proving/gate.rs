use super::Measuring;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::{is_agreed, say};
use crate::build::store::{Build, Store};
use crate::cli::output::exit_code;
use crate::cli::preparing::build;
use crate::cli::selection::Selection;
use crate::prove::bench::{self, find_server};
use crate::prove::gate::{self, Options, candidates};
use crate::prove::workload::{Address, Endpoint};
use crate::setup::Request;
use anyhow::{Result, anyhow};
use clap::value_parser;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Builds to try, by id or the start of one [default: each tree's newest engine build, and the promoted one]
    #[arg(value_name = "BUILD", conflicts_with = "url")]
    builds: Vec<String>,
    /// Only check that an endpoint that is already running suits ambient, and which of its fast paths are off, as in http://127.0.0.1:8080
    #[arg(long, conflicts_with_all = ["reference", "yes"])]
    url: Option<Address>,
    /// Build the stock prism reference without asking, if the store lacks it
    #[arg(long, short)]
    yes: bool,
    /// Report, but promote nothing and record no verdict
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    rigour: Rigour,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub(super) struct Rigour {
    /// Ordinary turns in the replay of each of ambient's two clients
    #[arg(long, value_name = "N", default_value_t = 25, value_parser = value_parser!(u16).range(1..=500))]
    turns: u16,
    /// Timed runs of each build that passes
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// The build whose logits are trusted, as an id or a path [default: the stock prism build]
    #[arg(long, value_name = "BUILD")]
    reference: Option<String>,
}

impl Rigour {
    pub(super) fn options(&self, home: &Home, measuring: &Measuring) -> Result<Options> {
        let reference = self.reference.as_ref().map(|name| find_server(home, name)).transpose()?;
        Ok(Options { size: measuring.size, turns: self.turns.into(), runs: self.runs.into(), reference, promote: true })
    }
}

impl Args {
    pub fn run(self, home: &Home) -> Result<ExitCode> {
        let (store, request) = (Store::new(home), self.selection.request());
        let options = Options { promote: !self.dry_run, ..self.rigour.options(home, &self.measuring)? };
        let destination = self.measuring.destination(home, "gate")?;
        let report = if let Some(address) = &self.url {
            gate::run_on(&Endpoint::connect(home, address, &request.settle()?)?, &options)?
        } else {
            refuse_own_server(&request)?;
            let named = self.builds.iter().map(|name| store.find(name)).collect::<Result<Vec<_>>>()?;
            let builds = if named.is_empty() { candidates::usual(&store)? } else { candidates::distinct(named) };
            let reserved = bench::reserve(home, &request, self.measuring.beside_server)?;
            if let Some(first) = builds.first().filter(|_| options.reference.is_none()) {
                offer_reference(home, first, self.yes)?;
            }
            gate::run(home, &reserved.request, &builds, &options)?
        };
        self.measuring.publish(&destination, &report, &report.document())?;
        Ok(exit_code(report.passed))
    }
}

pub(super) fn refuse_own_server(request: &Request) -> Result<()> {
    let Some(server) = request.settle()?.server else { return Ok(()) };
    Err(anyhow!("only builds in the store can be promoted, and `server` names {}", server.display()))
        .hint("leave it out and name a build by its id, or launch that server and use `gate --url`")
}

fn offer_reference(home: &Home, like: &Build, yes: bool) -> Result<()> {
    if candidates::stock_prism(&Store::new(home), like.manifest.backend)?.is_some() {
        return Ok(());
    }
    let offer = "Build PrismML's stock fork to check against? It takes as long as the first build did.";
    if !yes && !is_agreed(offer)? {
        say!("note: without the stock prism build the check of the logits is weaker; --yes builds it");
    } else if let Err(error) = build::Options::stock_prism(yes).like(&like.manifest).build(home) {
        say!("warning: going on with the weaker check, since the stock prism build cannot be had: {error:#}");
    }
    Ok(())
}
