//! A setup's memory plan, and the settings that are chosen by it.

use super::Setup;
use super::binary::ENGINE_FLAG;
use super::forecast::{self, leaves_draft_head_on_host};
use super::placement::Placement;
use super::plan::empirical::MIB;
use super::plan::{Available, Fit, Layout, Plan, Remedy, Runtime, Search, Shape, Subject};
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
        fit_with(self, &Profile { context, ..self.profile.clone() }, &placement)
    }

    /// For `context = "max"`. `None` for any other, and where there is no telling.
    pub fn largest_context(&self, placement: &Placement) -> Option<u64> {
        let is_known = *placement == Placement::Cpu || placement.usable_bytes(0).is_some();
        let shape =
            Shape::of(self.models.target.header().ok()?).ok().filter(|_| self.profile.fills_memory && is_known)?;
        self.search(placement, |search| search.largest_context(&self.profile, 1, shape.trained_context))
    }

    fn search<T>(&self, placement: &Placement, look: impl FnOnce(&Search) -> T) -> T {
        let fits = |profile: &Profile| {
            let fits = |(subject, layout, available): (_, _, Available)| {
                Plan::laid_out(profile, &subject, layout).is_ok_and(|plan| available.holds(&plan))
            };
            conditions(self, profile, placement).is_ok_and(fits)
        };
        look(&Search { fits: &fits, reads_quantised: forecast::has_recent_kernels(&self.server) })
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
    fit_with(setup, &setup.profile, placement)
}

fn fit_with(setup: &Setup, profile: &Profile, placement: &Placement) -> Result<Fit> {
    let (subject, layout, available) = conditions(setup, profile, placement)?;
    Fit::laid_out(profile, &subject, layout, available)
}

fn conditions<'a>(
    setup: &'a Setup,
    profile: &Profile,
    placement: &Placement,
) -> Result<(Subject<'a>, Layout, Available)> {
    let Setup { models, server, forecast, .. } = setup;
    let is_recent = forecast::has_recent_kernels(server);
    let copies =
        forecast.journals_copies && models.speculation.is_some() && !server.is_known_to_lack("--spec-draft-copy");
    let subject = Subject {
        target: models.target.header()?,
        drafting: models.drafting()?,
        projector_bytes: models.projector.as_ref().map_or(0, |model| model.bytes()),
        adapter_bytes: models.adapter.as_ref().map_or(0, |model| model.bytes()),
        runtime: Runtime {
            architecture: placement.architecture(),
            journal: forecast.is_on("state"),
            device_checkpoints: forecast.is_on("state")
                && forecast.is_on("checkpoints")
                && !server.is_known_to_lack(ENGINE_FLAG),
            copied_drafts: if copies { profile.copied_drafts() } else { 0 },
            draft_head_on_host: leaves_draft_head_on_host(setup),
        },
    };
    let is_on_card = *placement != Placement::Cpu;
    let may_be_mainline = server.has_engine && server.build.as_ref().is_none_or(|it| it.manifest.upstream != "prism");
    let layout = Layout {
        caches_on_host: is_on_card && !setup.passed().offloads_caches(),
        unified_cache: setup.passed().unifies_cache(),
        keeps_scratch: is_on_card && forecast.has_own_graph,
        unpacks_matrices: is_on_card
            && may_be_mainline
            && !forecast.is_on("gemm")
            && inspect::has_fork_types(subject.target),
        reads_quantised: is_recent && forecast.is_on("attention"),
        has_no_mask: is_recent && forecast.is_on("bundles"),
        chains_drafts: is_recent && forecast.is_on("draft-chain"),
        repacks_adapters: is_recent && forecast.is_on("matvec"),
    };
    let device_bytes = placement.usable_bytes(profile.reserve_mib * MIB);
    Ok((subject, layout, Available { device_bytes, host_bytes: host::available_memory()? }))
}
