//! `ambient-llama-server`: llama-server's arguments in, the active build with our defaults out.

use crate::base::finding::{Findings, Severity};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register;
use crate::build::backend::Backend;
use crate::build::store::Store;
use crate::setup::invocation::{Invocation, bare_command};
use crate::setup::placement::Placement;
use crate::setup::profile::{self, Passed, Purpose};
use crate::setup::request::{Latitude, Request};
use crate::setup::{Setup, rules};
use anyhow::{Context, Result, bail};
use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

const PROFILE_VARIABLE: &str = "AMBIENT_ENGINE_PROFILE";

/// Becomes the server, keeping this process's id; it returns only on failure.
pub fn exec(home: &Home, arguments: Vec<String>) -> Result<Infallible> {
    let server = Store::new(home).require_active()?.build.server();
    let name = std::env::var(PROFILE_VARIABLE).ok().filter(|name| !name.is_empty());
    let request = Request::new(name.as_deref().unwrap_or(profile::DEFAULT)).with("server", server.display());
    // A fault of the profile is ours to report. Any other is the server's.
    let mut own = profile::load(&request.profile)?;
    let request = Request { arguments, ..request };
    let model = Passed::new(&own, &request.server_arguments(|_| true)).value("--model");
    own.model = model.map(PathBuf::from).or(own.model);
    let profile = request.settle().unwrap_or(own);
    let purpose = Passed::new(&profile, &request.arguments).purpose();

    // Without our defaults there would be no model, or none of what the chosen profile says.
    let needs_defaults = name.is_some() || (profile.model.is_none() && purpose != Purpose::OwnModels);
    let (mut command, mut card) = (bare_command(&server), None);
    command.args(&request.arguments);
    if purpose == Purpose::Chat || (needs_defaults && purpose != Purpose::Printing) {
        let prepared = prepare(home, &request);
        prepared.iter().try_for_each(|(setup, _)| refuse_garbage(setup))?;
        match prepared.and_then(|(setup, card)| Ok((with_defaults(&setup, card.as_deref(), needs_defaults)?, card))) {
            Ok(both) => (command, card) = both,
            Err(error) if needs_defaults => return Err(error),
            Err(error) => say!("warning: the server gets its arguments without ambient-engine's defaults: {error:#}"),
        }
    }
    let _registration = (purpose != Purpose::Printing).then(|| register::enter(home, profile.port, card));
    Err(command.exec()).with_context(|| format!("starting {}", server.display()))
}

/// The setup, and the card that it is held to.
fn prepare(home: &Home, request: &Request) -> Result<(Setup, Option<String>)> {
    let setup = Setup::resolve(home, request)?;
    let is_on_cuda = setup.server.backend() == Some(Backend::Cuda) && !setup.stays_on_cpu();
    let visible = setup.profile.variable("CUDA_VISIBLE_DEVICES");
    let card = if is_on_cuda && !setup.places_itself() { setup.choose_card()? } else { None };
    let fit = setup.fit_on(&card.clone().map_or_else(|| Placement::assume(&setup, None), Placement::Card));
    let sizes = setup.fits_itself() || fit.is_ok_and(|fit| fit.shortfall().is_some());
    let cards = is_on_cuda && (sizes || card.is_none() || visible.as_ref().is_some_and(|list| list.contains(',')));
    let alias = setup.overridden.has("model") && !setup.overridden.has("alias");
    let lenient = Request { latitude: Latitude { cards, sizes, alias }, ..request.clone() };
    let setup = if cards || sizes || alias { Setup::resolve(home, &lenient)? } else { setup };
    Ok((setup, card.filter(|_| !cards && visible.is_none()).map(|card| card.uuid)))
}

/// The one thing that is refused although the server would run it.
fn refuse_garbage(setup: &Setup) -> Result<()> {
    let mut findings = Findings::default();
    rules::check_runtime(&setup.models, &setup.server, &mut findings);
    findings.settle()
}

fn with_defaults(setup: &Setup, card: Option<&str>, are_needed: bool) -> Result<Command> {
    // Any flag of ours would overrule a file of the user's own defaults.
    let dirs = dirs::config_dir().into_iter().chain(["/etc".into()]);
    if let Some(path) = dirs.map(|dir| dir.join("llama.cpp/config.ini")).find(|path| !are_needed && path.exists()) {
        bail!("llama-server takes settings from {}", path.display());
    }
    let mut findings = setup.violations.clone().all_as(Severity::Warning);
    findings.0.extend(setup.missing.0.iter().chain(&setup.faults.0).cloned());
    findings.settle()?;
    let pin = card.map(|uuid| ("CUDA_VISIBLE_DEVICES", uuid.to_owned()));
    Ok(Invocation::for_running(setup, pin)?.command())
}
