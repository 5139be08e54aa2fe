//! The profile, the user's overrides, the binary and the model files, merged.

use super::binary::Server;
use super::features::Forecast;
use super::models::Models;
use super::profile::{Layer, Passed, Profile};
use crate::base::finding::{Findings, Severity};
use crate::build::store::{Backend, Build};
use anyhow::Result;

pub const PLACING_FLAGS: [&str; 5] = ["--device", "--split-mode", "--tensor-split", "--main-gpu", "--rpc"];

/// What is left to llama-server although no argument asks for that.
#[derive(Clone, Copy, Default)]
pub struct Latitude {
    pub cards: bool,
    pub sizes: bool,
    /// The model's name, which is then its file's.
    pub alias: bool,
}

/// [`Setup::resolve`] makes one.
pub struct Setup {
    pub profile: Profile,
    /// In llama-server's own terms, with the settings that its variables give.
    pub arguments: Vec<String>,
    pub latitude: Latitude,
    /// The cards on which servers from this home were running.
    pub taken_cards: Vec<String>,
    /// The keys that the user set outside the profile.
    pub overridden: Layer,
    pub server: Server,
    pub models: Models,
    pub forecast: Forecast,
    /// What is not there yet: a build, or weights. It stops a launch, but not a plan or a printed command.
    pub missing: Findings,
    /// Faults of the model files.
    pub faults: Findings,
    /// Broken rules of the profile.
    pub violations: Findings,
}

impl Setup {
    /// Every finding, with what is missing counted as `absence`.
    pub fn findings(&self, absence: Severity) -> Findings {
        let mut all = self.missing.clone().all_as(absence);
        all.0.extend(self.faults.0.iter().chain(&self.violations.0).cloned());
        all
    }

    pub fn require_sound(&self) -> Result<()> {
        self.findings(Severity::Error).settle()
    }

    /// `None` for a binary from elsewhere.
    pub fn build(&self) -> Option<&Build> {
        self.server.build.as_ref()
    }

    pub fn passed(&self) -> Passed<'_> {
        Passed::new(&self.profile, &self.arguments)
    }

    /// Whether the user chose the devices in llama-server's own terms.
    pub fn places_itself(&self) -> bool {
        self.latitude.cards || self.passed().has(&PLACING_FLAGS)
    }

    /// Whether llama-server chooses the context and the layers that the user did not.
    pub fn fits_itself(&self) -> bool {
        self.latitude.sizes || self.passed().asks_for_fitting()
    }

    pub fn api_keys(&self) -> Result<Vec<String>> {
        self.profile.api_keys_with(&self.arguments)
    }

    pub fn stays_on_cpu(&self) -> bool {
        self.profile.gpu_layers == 0
            || self.server.backend() == Some(Backend::Cpu)
            || self.passed().value("--device").as_deref() == Some("none")
    }
}
