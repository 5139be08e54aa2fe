//! A setup's memory plan, and the settings that are chosen by it.

use super::Setup;
use super::forecast::leaves_draft_head_on_host;
use super::placement::Placement;
use super::plan::empirical::MIB;
use super::plan::{Available, Fit, Remedy, Runtime, Search, Shape, Subject};
use super::profile::{self, AMBIENT_CONTEXT, Profile};
use super::request::Request;
use crate::base::home::Home;
use crate::base::host;
use crate::base::progress::say;
use crate::model::inspect;
use anyhow::Result;

impl Setup {
    /// The plan against the card that a launch would use, or against one with `device_bytes` free.
    pub fn fit(&self, device_bytes: Option<u64>) -> Result<Fit> {
        let placement = Placement::assume(self, device_bytes);
        let context = self.largest_context(&placement).or(self.profile.context);
        let (subject, available) = conditions(self, &placement)?;
        Fit::new(&Profile { context, ..self.profile.clone() }, &subject, available)
    }

    /// For `context = "max"`. `None` for any other, and where there is no telling.
    pub fn largest_context(&self, placement: &Placement) -> Option<u64> {
        let is_known = *placement == Placement::Cpu || placement.usable_bytes(0).is_some();
        let shape =
            Shape::of(self.models.target.header().ok()?).ok().filter(|_| self.profile.fills_memory && is_known)?;
        self.search(placement, |search| search.largest_context(&self.profile, 1, shape.trained_context))
    }

    fn search<T>(&self, placement: &Placement, look: impl FnOnce(&Search) -> Option<T>) -> Option<T> {
        let (subject, available) = conditions(self, placement).ok()?;
        let fits = |profile: &Profile| available.would_hold(profile, &subject);
        look(&Search { fits: &fits, reads_quantised: self.server.has_engine })
    }
}

/// The request with the changes that let it fit the card, if it needs any. What the user has set stays.
pub fn fitted(home: &Home, request: &Request) -> Result<Request> {
    let setup = Setup::resolve(home, request)?;
    let placement = Placement::assume(&setup, None);
    let is_built_in = profile::built_in(&request.profile).is_some();
    let theirs = if is_built_in { Default::default() } else { profile::read(&request.profile)? };
    let is_free = |key: &str| !theirs.has(key) && !setup.overridden.has(key);
    // The largest context is taken again once the rest is chosen.
    let context = if setup.profile.fills_memory { Some(AMBIENT_CONTEXT) } else { setup.profile.context };
    let asked = Profile { context, ..setup.profile.clone() };
    let may_change = matches!(placement, Placement::Card(_)) && !setup.fits_itself();
    let remedies = setup.search(&placement, |search| search.combined(&asked, is_free)).filter(|_| may_change);
    let mut request = request.clone();
    for Remedy { settings, wording, cost } in remedies.unwrap_or_default() {
        say!("note: to fit {}, `up` sets {wording}, which costs {cost}", placement.describe());
        request = settings.into_iter().fold(request, |request, (key, value)| request.with(key, value));
    }
    Ok(request)
}

pub fn fit_on(setup: &Setup, placement: &Placement) -> Result<Fit> {
    let (subject, available) = conditions(setup, placement)?;
    Fit::new(&setup.profile, &subject, available)
}

fn conditions<'a>(setup: &'a Setup, placement: &Placement) -> Result<(Subject<'a>, Available)> {
    let Setup { profile, models, server, forecast, .. } = setup;
    let target = models.target.header()?;
    let copies = forecast.journals_copies && models.speculation.is_some();
    let is_on_card = *placement != Placement::Cpu;
    let may_be_mainline = server.has_engine && server.build.as_ref().is_none_or(|it| it.manifest.upstream != "prism");
    let runtime = Runtime {
        architecture: placement.architecture(),
        journal: forecast.is_on("state"),
        device_checkpoints: forecast.is_on("state") && forecast.is_on("checkpoints"),
        copied_drafts: if copies { profile.copied_drafts() } else { 0 },
        draft_head_on_host: leaves_draft_head_on_host(setup),
        caches_on_host: is_on_card && !setup.passed().offloads_caches(),
        unified_cache: setup.passed().unifies_cache(),
        keeps_scratch: is_on_card && forecast.has_own_graph,
        unpacks_matrices: is_on_card && may_be_mainline && !forecast.is_on("gemm") && inspect::has_fork_types(target),
        reads_quantised: forecast.is_on("attention"),
        has_no_mask: forecast.is_on("bundles"),
        chains_drafts: forecast.is_on("draft-chain"),
        repacks_adapters: forecast.is_on("matvec"),
    };
    let subject = Subject {
        target,
        drafting: models.drafting()?,
        projector_bytes: models.projector.as_ref().map_or(0, |model| model.bytes()),
        adapter_bytes: models.adapter.as_ref().map_or(0, |model| model.bytes()),
        runtime,
    };
    let device_bytes = placement.usable_bytes(profile.reserve_mib * MIB);
    Ok((subject, Available { device_bytes, host_bytes: host::available_memory()? }))
}
