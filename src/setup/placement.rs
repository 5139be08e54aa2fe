//! Where the model will run, and proof that the server can get there.

use super::Setup;
use super::plan::empirical::WSL_HEADROOM;
use crate::base::gpu::{self, Card};
use crate::base::host;
use crate::base::progress::say;
use crate::base::vulkan::{self, Device, Kind};
use crate::build::backend::Backend;
use crate::build::suitability::{CardChoice, Wish};
use anyhow::Result;
use std::time::{Duration, Instant};

/// The RTX 3090's, for a plan that is made without a card.
const ASSUMED_ARCHITECTURE: u32 = 86;

/// A variable's name and value.
pub type Pin = (&'static str, String);

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Placement {
    #[display("the CPU")]
    Cpu,
    #[display("{}", _0.name)]
    Card(Card),
    #[display("{}", _0.name)]
    Vulkan(Device),
    /// A GPU that no driver describes, several chosen by the user, or one that is only imagined.
    #[display("the GPU")]
    SomeGpu { free_bytes: Option<u64> },
}

impl Placement {
    /// For a plan: asks the driver but not the server, and never fails.
    pub fn assume(setup: &Setup, free_bytes: Option<u64>) -> Self {
        match free_bytes {
            None if setup.stays_on_cpu() => Self::Cpu,
            None if setup.is_for_vulkan() => setup.choose_device().map_or(Self::SomeGpu { free_bytes }, Self::Vulkan),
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
        let chosen = match setup.is_for_vulkan() {
            true => Some(Self::Vulkan(setup.choose_device()?)),
            false => setup.choose_card()?.map(Self::Card),
        };
        let placement = chosen.filter(|_| !setup.places_itself()).unwrap_or(Self::SomeGpu { free_bytes: None });
        match setup.server.require_device(placement.pin()) {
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

    /// The variable that holds a server to this place.
    pub fn pin(&self) -> Option<Pin> {
        match self {
            Self::Card(card) => Some(("CUDA_VISIBLE_DEVICES", card.uuid.clone())),
            Self::Vulkan(device) => Some((vulkan::VISIBLE, device.number.to_string())),
            _ => None,
        }
    }

    /// Whether it is one GPU whose free memory is known.
    pub fn is_one_gpu(&self) -> bool {
        matches!(self, Self::Card(_) | Self::Vulkan(_))
    }

    pub fn shares_host_memory(&self) -> bool {
        matches!(self, Self::Vulkan(device) if device.kind == Kind::Integrated)
    }

    pub fn architecture(&self) -> Option<u32> {
        match self {
            Self::Cpu => None,
            Self::Card(card) => Some(card.architecture),
            Self::Vulkan(_) | Self::SomeGpu { .. } => Some(ASSUMED_ARCHITECTURE),
        }
    }

    pub fn usable_bytes(&self, reserve: u64) -> Option<u64> {
        let free = match self {
            Self::Cpu => None,
            Self::Card(card) => Some(card.free_bytes),
            Self::Vulkan(device) => Some(device.free_bytes),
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

    pub fn is_for_vulkan(&self) -> bool {
        self.server.backend() == Some(Backend::Vulkan)
    }

    pub fn choose_device(&self) -> Result<Device> {
        vulkan::choose(vulkan::devices(), self.profile.variable(vulkan::VISIBLE).as_deref())
    }

    /// The Vulkan device with its driver, since that compiles the shaders.
    pub fn device_and_driver(&self) -> Option<String> {
        let device = self.is_for_vulkan().then(|| self.choose_device().ok()).flatten()?;
        Some(format!("{} ({})", device.name, device.driver))
    }

    /// The UUID of the one card that a launch would be held to.
    pub fn card(&self) -> Option<String> {
        let is_held = !self.stays_on_cpu() && !self.places_itself() && !self.is_for_vulkan();
        self.choose_card().ok().flatten().filter(|_| is_held).map(|card| card.uuid)
    }
}

pub fn card_now(uuid: &str) -> Option<Card> {
    gpu::query().ok()??.cards.into_iter().find(|card| card.uuid == uuid)
}
