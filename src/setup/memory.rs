//! A setup's memory plan, and the settings that are chosen by it.

use super::Setup;
use super::forecast::leaves_draft_head_on_host;
use super::placement::Placement;
use super::plan::empirical::MIB;
use super::plan::{Available, Drafting, Fit, Remedy, Search, Shape, Subject};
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
        self.subject(&placement)?.fit(&Profile { context, ..self.profile.clone() })
    }

    /// For `context = "max"`. `None` for any other, and where there is no telling.
    pub fn largest_context(&self, placement: &Placement) -> Option<u64> {
        let is_known = *placement == Placement::Cpu || placement.usable_bytes(0).is_some();
        let shape =
            Shape::of(self.models.target.header().ok()?).ok().filter(|_| self.profile.fills_memory && is_known)?;
        self.subject(placement).ok()?.search().largest_context(&self.profile, 1, shape.trained_context)
    }

    pub fn fit_on(&self, placement: &Placement) -> Result<Fit> {
        self.subject(placement)?.fit(&self.profile)
    }

    fn subject(&self, placement: &Placement) -> Result<Subject<'_>> {
        let Self { profile, models, server, forecast, .. } = self;
        let (target, is_on_card) = (models.target.header()?, *placement != Placement::Cpu);
        let copies = forecast.journals_copies && models.speculation.is_some();
        let may_be_mainline = server.has_engine && self.build().is_none_or(|it| it.manifest.upstream != "prism");
        let lacks_products = may_be_mainline && !forecast.is_on("gemm") && inspect::has_fork_types(target);
        let device_bytes = placement.usable_bytes(profile.reserve_mib * MIB);
        Ok(Subject {
            target,
            drafting: match &models.drafter {
                Some(drafter) => Drafting::With(drafter.header()?),
                None if models.drafts_with_mtp() => Drafting::Inside,
                None => Drafting::Off,
            },
            projector_bytes: models.projector.as_ref().map_or(0, |model| model.bytes()),
            adapter_bytes: models.adapter.as_ref().map_or(0, |model| model.bytes()),
            forecast,
            architecture: placement.architecture(),
            copied_drafts: if copies { profile.copied_drafts() } else { 0 },
            draft_head_on_host: leaves_draft_head_on_host(self),
            caches_on_host: is_on_card && !self.passed().offloads_caches(),
            unified_cache: self.passed().unifies_cache(),
            unpacks_matrices: is_on_card && lacks_products && !self.is_for_vulkan(),
            on_vulkan: self.is_for_vulkan(),
            available: Available {
                device_bytes,
                host_bytes: host::available_memory()?,
                is_shared: placement.shares_host_memory(),
            },
        })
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
    let may_change = placement.is_one_gpu() && !setup.fits_itself();
    let search = |subject: Subject| {
        Search { reads_quantised: setup.server.has_engine, ..subject.search() }.combined(&asked, is_free)
    };
    let remedies = setup.subject(&placement).ok().filter(|_| may_change).and_then(search);
    let mut request = request.clone();
    for Remedy { settings, wording, cost } in remedies.unwrap_or_default() {
        say!("note: to fit {placement}, `up` sets {wording}, which costs {cost}");
        request = settings.into_iter().fold(request, |request, (key, value)| request.with(key, value));
    }
    Ok(request)
}
