//! A server for each card.

use crate::base::gpu::{self, Inventory};
use crate::base::hint::Hint;
use crate::base::progress::say;
use crate::build::suitability::Wish;
use crate::setup::Setup;
use anyhow::{Context, Result, anyhow};

/// Each card that the build can use, by UUID, with its port.
pub fn ports(setup: &Setup) -> Result<Vec<(u16, String)>> {
    if setup.profile.env.contains_key("CUDA_VISIBLE_DEVICES") {
        return Err(anyhow!("the profile holds every server to one card")).hint("remove its CUDA_VISIBLE_DEVICES");
    }
    let Inventory { driver, cards } =
        gpu::inventory()?.context("no NVIDIA driver was found").hint(gpu::driver_hint())?;
    let wish = Wish { build: setup.build().map(|build| &build.manifest), ..Wish::default() };
    let (mut ports, mut usable) = (setup.profile.port..=u16::MAX, Vec::new());
    for card in cards {
        match (Inventory { driver: driver.clone(), cards: vec![card] }).judge(&wish) {
            Ok(verdict) => usable.push((ports.next().context("there are no more ports")?, verdict.card.uuid)),
            Err(error) => say!("note: no unit for one card: {error:#}"),
        }
    }
    Some(usable).filter(|usable| !usable.is_empty()).context("no card can serve").hint("run `ambient-engine doctor`")
}
