//! Where the model will run, and proof that the server can get there.

use super::Setup;
use super::plan::empirical::WSL_HEADROOM;
use crate::base::gpu::{self, Card};
use crate::base::host;
use crate::base::progress::say;
use crate::build::store::Backend;
use crate::build::suitability::{CardChoice, Wish};
use anyhow::Result;
use std::time::{Duration, Instant};

/// The RTX 3090's, for a plan that is made without a card.
const ASSUMED_ARCHITECTURE: u32 = 86;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Placement {
    #[display("the CPU")]
    Cpu,
    #[display("{}", _0.name)]
    Card(Card),
    /// A GPU that NVML does not describe, several chosen by the user, or one that is only imagined.
    #[display("the GPU")]
    SomeGpu { free_bytes: Option<u64> },
}

impl Placement {
    /// For a plan: asks the driver but not the server, and never fails.
    pub fn assume(setup: &Setup, free_bytes: Option<u64>) -> Self {
        match free_bytes {
            None if setup.stays_on_cpu() => Self::Cpu,
            None => setup.choose_card().ok().flatten().map_or(Self::SomeGpu { free_bytes }, Self::Card),
            Some(_) => Self::SomeGpu { free_bytes },
        }
    }

    /// At boot the driver may come up after us, and llama-server would carry on with the CPU.
    pub fn await_gpu(setup: &Setup, patience: Duration) -> Result<Self> {
        let deadline = Instant::now() + patience;
        let mut outcome = Self::probe(setup);
        if let Some(error) = outcome.as_ref().err().filter(|_| Instant::now() < deadline) {
            say!("Waiting up to {} s for the GPU: {error:#}", patience.as_secs());
        }
        while outcome.is_err() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_secs(1));
            outcome = Self::probe(setup);
        }
        outcome
    }

    fn probe(setup: &Setup) -> Result<Self> {
        if setup.stays_on_cpu() {
            return Ok(Self::Cpu);
        }
        let card = if setup.server.backend() == Some(Backend::Vulkan) { None } else { setup.choose_card()? };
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
}

impl Setup {
    /// `None` without an NVIDIA driver, or for a MIG slice, which NVML does not list as a card.
    pub fn verdict(&self) -> Result<Option<CardChoice>> {
        let visible = self.profile.variable("CUDA_VISIBLE_DEVICES");
        let wish = Wish {
            build: self.build().map(|build| &build.manifest),
            visible: visible.as_deref(),
            taken: self.taken_cards.iter().map(String::as_str).collect(),
        };
        let is_slice = visible.as_ref().is_some_and(|visible| visible.starts_with("MIG-"));
        gpu::inventory()?.filter(|_| !is_slice).map(|inventory| inventory.judge(&wish)).transpose()
    }

    pub fn choose_card(&self) -> Result<Option<Card>> {
        Ok(self.verdict()?.map(|verdict| verdict.card))
    }

    /// The UUID of the one card that a launch would be held to.
    pub fn card(&self) -> Option<String> {
        let is_held = !self.stays_on_cpu() && !self.places_itself() && self.server.backend() != Some(Backend::Vulkan);
        self.choose_card().ok().flatten().filter(|_| is_held).map(|card| card.uuid)
    }
}

pub fn card_now(uuid: &str) -> Option<Card> {
    gpu::query().ok()??.cards.into_iter().find(|card| card.uuid == uuid)
}
