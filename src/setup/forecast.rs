//! The engine's forecast for a launch, and the choices that follow from it.

use super::Setup;
use super::binary::{Server, WINDOW_FLAG};
use super::features::{self, Conditions, Devices, Forecast, Mtp, PlainProducts};
use super::profile::list;
use crate::base::gpu;
use crate::build::store::Backend;
use crate::model::gguf::{Gguf, Header, TensorType};
use crate::model::inspect::HEAD;
use std::path::Path;

pub const DRAFT_PLACING: &str = "--spec-draft-override-tensor";
/// After one of these, the drafter and the model's head may not lie on one card.
const MOVING_TENSORS: [&str; 4] = [DRAFT_PLACING, "--override-tensor", "--spec-draft-device", "--spec-draft-ngl"];

pub fn of(setup: &Setup) -> Forecast {
    let Setup { profile, models, server, .. } = setup;
    let Ok(target) = models.target.header() else { return Forecast::default() };
    let mtp = match &models.drafter {
        _ if !models.drafts_with_mtp() => Mtp::None,
        Some(drafter) => drafter.header().map_or(Mtp::None, Mtp::Apart),
        None => Mtp::Inside,
    };
    Forecast::new(&Conditions {
        has_engine: server.has_engine,
        has_recent_kernels: has_recent_kernels(server),
        devices: devices(setup),
        profile,
        passed: setup.passed(),
        target,
        plain_products: PlainProducts::of(target),
        mtp,
        adapters: &adapters(setup),
        has_projector: models.projector.is_some(),
    })
}

/// Whether the engine has its own kernels for quantised caches and adapters. They came with that flag.
pub fn has_recent_kernels(server: &Server) -> bool {
    server.has_engine && !server.is_known_to_lack(WINDOW_FLAG)
}

/// True only where the engine is sure to borrow the model's head: otherwise it would draft on the CPU.
pub fn leaves_draft_head_on_host(setup: &Setup) -> bool {
    let drafter = setup.models.drafter.as_ref().and_then(|drafter| drafter.header().ok());
    setup.forecast.is_on("draft-head")
        && drafter.is_some_and(|drafter| drafter.tensor(HEAD).is_some())
        && !setup.stays_on_cpu()
        && !setup.server.is_known_to_lack(DRAFT_PLACING)
        && !setup.places_itself()
        && !setup.fits_itself()
        && !setup.passed().has(&MOVING_TENSORS)
}

/// The fork crashes at load when it repacks a folded PQ2_0 matrix, which it does to those that CUDA does not take.
pub fn must_not_repack(setup: &Setup) -> bool {
    let target = &setup.models.target;
    let (Some(inspection), Ok(header)) = (target.inspection(), target.header()) else { return false };
    let is_all_on_cuda = setup.server.backend() == Some(Backend::Cuda)
        && !setup.stays_on_cpu()
        && features::is_offloaded(header, setup.profile.gpu_layers);
    inspection.rotation.is_some() && header.tensors.iter().any(|it| it.kind == TensorType::PQ2_0) && !is_all_on_cuda
}

fn devices(setup: &Setup) -> Devices {
    match setup.server.backend() {
        _ if setup.stays_on_cpu() => Devices::Cpu,
        Some(Backend::Vulkan) => Devices::Vulkan,
        _ if setup.places_itself() && splits_layers(setup) => Devices::SeveralCards,
        _ => Devices::OneCard,
    }
}

/// Left to itself, llama-server spreads the layers over every card that it sees.
fn splits_layers(setup: &Setup) -> bool {
    let passed = setup.passed();
    let listed = passed.value("--device").or(setup.profile.variable("CUDA_VISIBLE_DEVICES"));
    let seen = || gpu::query().ok().flatten().map_or(1, |gpus| gpus.cards.len());
    let cards = listed.map_or_else(seen, |list| list.split(',').count());
    let shares = passed.value("--tensor-split");
    let takers = shares.map(|list| list.split([',', '/']).filter(|share| share.trim().parse() != Ok(0.0)).count());
    passed.value("--split-mode").as_deref() != Some("none") && cards > 1 && takers != Some(1)
}

/// Those among the user's own arguments replace the profile's. The server itself refuses one that is unreadable.
fn adapters(setup: &Setup) -> Vec<Header> {
    let passed = setup.passed();
    let items = |flag| passed.values(flag).into_iter().flat_map(|paths| list::items(&paths));
    let scaled = items("--lora-scaled").filter_map(|item| Some(item.rsplit_once(':')?.0.to_owned()));
    let theirs: Vec<_> = items("--lora").chain(scaled).collect();
    if theirs.is_empty() {
        return setup.models.adapter.iter().filter_map(|adapter| adapter.header().ok().cloned()).collect();
    }
    theirs.into_iter().filter_map(|path| Some(Gguf::open(Path::new(&path)).ok()?.header)).collect()
}
