//! A setup's memory plan.

use super::forecast::leaves_draft_head_on_host;
use super::placement::Placement;
use super::server::ENGINE_FLAG;
use super::setup::Setup;
use crate::plan::{Available, Fit, Layout, Runtime, Subject, empirical::MIB};
use crate::{host, inspect};
use anyhow::Result;

impl Setup {
    /// The plan against the card that a launch would use, or against one with `device_bytes` free.
    pub fn fit(&self, device_bytes: Option<u64>) -> Result<Fit> {
        fit_on(self, &Placement::assume(self, device_bytes))
    }
}

pub fn fit_on(setup: &Setup, placement: &Placement) -> Result<Fit> {
    let Setup { profile, models, server, forecast, .. } = setup;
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
    };
    let device_bytes = placement.usable_bytes(profile.reserve_mib * MIB);
    Fit::laid_out(profile, &subject, layout, Available { device_bytes, host_bytes: host::available_memory()? })
}
