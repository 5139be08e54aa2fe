//! Where the model will run, and proof that the server can get there.

use super::setup::Setup;
use crate::gpu::{self, Card};
use crate::hint::{Hint, hinted};
use crate::host;
use crate::plan::empirical::WSL_HEADROOM;
use crate::store::Backend;
use anyhow::{Context, Result, anyhow};
use std::time::{Duration, Instant};

/// The RTX 3090's, for a plan that is made without a card.
const ASSUMED_ARCHITECTURE: u32 = 86;

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    Cpu,
    Card(Card),
    /// A GPU that NVML does not describe, several chosen by the user, or one that is only imagined.
    SomeGpu {
        free_bytes: Option<u64>,
    },
}

impl Placement {
    /// For a plan: asks the driver but not the server, and never fails.
    pub fn assume(setup: &Setup, free_bytes: Option<u64>) -> Self {
        match free_bytes {
            None if setup.stays_on_cpu() => Self::Cpu,
            None => choose_card(setup).ok().flatten().map_or(Self::SomeGpu { free_bytes }, Self::Card),
            Some(_) => Self::SomeGpu { free_bytes },
        }
    }

    /// At boot the driver may come up after us, and llama-server would carry on with the CPU.
    pub fn await_gpu(setup: &Setup, patience: Duration) -> Result<Self> {
        let deadline = Instant::now() + patience;
        let mut has_said = false;
        loop {
            match Self::probe(setup) {
                Err(error) if Instant::now() < deadline => {
                    if !std::mem::replace(&mut has_said, true) {
                        eprintln!("Waiting up to {} s for the GPU: {error:#}", patience.as_secs());
                    }
                    std::thread::sleep(Duration::from_secs(1));
                }
                outcome => return outcome,
            }
        }
    }

    fn probe(setup: &Setup) -> Result<Self> {
        if setup.stays_on_cpu() {
            return Ok(Self::Cpu);
        }
        let card = if setup.server.backend() == Some(Backend::Vulkan) { None } else { choose_card(setup)? };
        let placement = card.filter(|_| !setup.places_itself()).map_or(Self::SomeGpu { free_bytes: None }, Self::Card);
        match setup.server.require_device(placement.pinned_card()) {
            Ok(()) => Ok(placement),
            // Someone else's binary on a machine with no driver has nothing to fall back from.
            Err(_) if setup.server.build.is_none() && matches!(gpu::query(), Ok(None)) => Ok(Self::Cpu),
            Err(error) => Err(error),
        }
    }

    pub fn pinned_card(&self) -> Option<&str> {
        match self {
            Self::Card(card) => Some(&card.uuid),
            _ => None,
        }
    }

    pub fn architecture(&self) -> Option<u32> {
        match self {
            Self::Cpu => None,
            Self::Card(card) => Some(card.architecture),
            Self::SomeGpu { .. } => Some(ASSUMED_ARCHITECTURE),
        }
    }

    pub fn usable_bytes(&self, reserve: u64) -> Option<u64> {
        let free = match self {
            Self::Cpu => None,
            Self::Card(card) => Some(card.free_bytes),
            Self::SomeGpu { free_bytes } => *free_bytes,
        };
        Some(free?.saturating_sub(reserve + if host::is_wsl() { WSL_HEADROOM } else { 0 }))
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Cpu => "the CPU".to_owned(),
            Self::Card(card) => card.name.clone(),
            Self::SomeGpu { .. } => "the GPU".to_owned(),
        }
    }
}

/// `None` without an NVIDIA driver, or for a MIG slice, which NVML does not list as a card.
fn choose_card(setup: &Setup) -> Result<Option<Card>> {
    let visible = setup.profile.variable("CUDA_VISIBLE_DEVICES");
    match gpu::query()? {
        Some(gpus) if !visible.as_ref().is_some_and(|visible| visible.starts_with("MIG-")) => {
            choose_among(gpus.cards, visible.as_deref()).map(Some)
        }
        _ => Ok(None),
    }
}

/// The first visible card, or without that variable the emptiest. Numbers count as `nvidia-smi` does.
fn choose_among(cards: Vec<Card>, visible: Option<&str>) -> Result<Card> {
    let Some(visible) = visible else {
        let emptiest = cards.into_iter().max_by_key(|card| card.free_bytes);
        return emptiest.context("the NVIDIA driver sees no card").hint("run `ambient-engine doctor`");
    };
    let first = visible.split(',').next().unwrap_or_default().trim();
    let is_meant = |(index, card): &(usize, Card)| {
        first.parse() == Ok(*index) || (first.starts_with("GPU-") && card.uuid.starts_with(first))
    };
    cards.into_iter().enumerate().find(is_meant).map(|(_, card)| card).ok_or_else(|| {
        hinted(anyhow!("CUDA_VISIBLE_DEVICES={visible:?} names no card"), "`ambient-engine doctor` lists the UUIDs")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(visible: Option<&str>) -> Option<String> {
        let card = |uuid: &str, free_bytes| Card {
            uuid: uuid.to_owned(),
            name: "card".to_owned(),
            architecture: 86,
            total_bytes: 24,
            free_bytes,
        };
        choose_among(vec![card("GPU-aa11", 3), card("GPU-bb22", 20)], visible).ok().map(|card| card.uuid)
    }

    #[test]
    fn the_visible_card_wins_over_the_emptiest() {
        assert_eq!(chosen(None).unwrap(), "GPU-bb22");
        assert_eq!(chosen(Some("0,1")).unwrap(), "GPU-aa11");
        assert_eq!(chosen(Some("GPU-aa")).unwrap(), "GPU-aa11");
        assert_eq!(chosen(Some("")), None);
        assert_eq!(chosen(Some("2")), None);
    }
}
