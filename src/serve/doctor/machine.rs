//! Cards, disk and memory.

use super::{Diagnosis, Status};
use crate::base::clocks::Clocks;
use crate::base::home::Home;
use crate::base::vulkan::{self, Device, Kind};
use crate::base::{files, gpu, host};
use crate::build::backend::Backend;
use crate::build::compile::{architecture, cmake};
use crate::build::toolchain::CudaNeeds;
use crate::model::weights;
use crate::setup::profile::Profile;
use anyhow::Result;
use indicatif::HumanBytes;

/// A source tree, its patched copy with objects, and a CUDA build.
const FIRST_BUILD_BYTES: u64 = 2 << 30;

/// Reports the driver and each card, and returns what a build for them would ask of a toolkit.
pub fn gpus(report: &mut Diagnosis) -> CudaNeeds {
    let gpus = gpu::require().map_err(|error| report.record(Status::Error, "driver", &error)).ok();
    let cards = gpus.as_ref().map_or(&[][..], |gpus| &gpus.cards);
    if let Some(gpus) = &gpus {
        report.ok("driver", &gpus.driver);
    }
    for card in cards {
        let (free, total) = (HumanBytes(card.free_bytes), HumanBytes(card.total_bytes));
        report.ok("card", format!("{} {}, sm_{}, {free} free of {total}", card.uuid, card.name, card.architecture));
        clocks(report, &card.uuid);
    }
    let inventory = gpu::inventory().ok().flatten().filter(|_| gpus.is_some());
    for error in inventory.iter().flat_map(|inventory| &inventory.cards).filter_map(|card| card.as_ref().err()) {
        report.record(Status::Warning, "card", error);
    }
    if host::is_wsl() {
        let detail = "under WSL, a nearly full card spills to system memory and runs about ten times slower";
        report.add(Status::Warning, "card", detail, "keep 2 GiB of the card free; `ambient-engine plan` shows the sum");
    }
    let architectures = architecture::choose(&[], cards).unwrap_or_else(|error| {
        report.record(Status::Error, "card", &error);
        architecture::WITHOUT_A_CARD.to_vec()
    });
    CudaNeeds { architectures, driver: gpus.map(|gpus| gpus.driver) }
}

pub fn vulkan_devices(report: &mut Diagnosis, visible: Option<&str>) {
    let devices = vulkan::devices();
    for Device { number, name, driver, kind, total_bytes, free_bytes } in &devices {
        let (free, total) = (HumanBytes(*free_bytes), HumanBytes(*total_bytes));
        let memory = match kind {
            Kind::Software => "never served on".to_owned(),
            Kind::Integrated => format!("{free} free of {total}, shared with the host"),
            Kind::Discrete => format!("{free} free of {total}"),
        };
        report.ok("vulkan", format!("device {number} is {name} ({driver}), {kind}, {memory}"));
    }
    let chosen = vulkan::choose(devices, visible);
    report.outcome(
        Status::Error,
        "card",
        chosen.map(|device| format!("would take device {}, {}", device.number, device.name)),
    );
}

fn clocks(report: &mut Diagnosis, uuid: &str) {
    let Some(clocks) = Clocks::now(uuid) else { return report.ok("clocks", "the driver does not report them") };
    let advice = if clocks.under_load { "" } else { "; `ambient-engine bench` reads them under load" };
    report.ok("clocks", format!("{clocks}{advice}"));
    for finding in clocks.findings().0 {
        report.add(Status::Warning, "clocks", finding.message, finding.fix);
    }
}

pub fn disk(report: &mut Diagnosis, home: &Home, profile: &Profile, is_built: bool) -> Result<()> {
    let unfetched = profile.sources().into_iter().filter(|source| weights::locate(home, source).is_err());
    let first_build = if is_built { 0 } else { FIRST_BUILD_BYTES };
    let needed = unfetched.fold(first_build, |sum, source| sum.saturating_add(source.bytes()));
    let free = HumanBytes(files::free_space(home.root())?);
    let detail = format!("{free} free for {}, {} still needed", home.root().display(), HumanBytes(needed));
    let room = files::require_space(home.root(), needed, "what is still to be built and fetched");
    report.outcome(Status::Error, "disk", room.map(|()| detail));
    Ok(())
}

pub fn memory(report: &mut Diagnosis, backend: Backend) -> Result<()> {
    let available = host::available_memory()?;
    let jobs = cmake::jobs(backend, available, std::thread::available_parallelism()?.get());
    let detail = format!("{} available; a build would use --jobs {jobs}", HumanBytes(available));
    if available < cmake::memory_per_job(backend) {
        report.add(Status::Warning, "memory", detail, "close other programs or add swap, or a compiler may be killed");
    } else {
        report.ok("memory", detail);
    }
    Ok(())
}
