//! The profile, the user's overrides, the binary and the model files, merged.

use super::models::Models;
use super::server::Server;
use crate::engine::Forecast;
use crate::finding::{Findings, Severity};
use crate::profile::{Layer, Passed, Profile};
use crate::store::{Backend, Build};
use anyhow::Result;

pub(super) const PLACING_FLAGS: [&str; 5] = ["--device", "--split-mode", "--tensor-split", "--main-gpu", "--rpc"];

/// What is left to llama-server although no argument asks for that.
#[derive(Clone, Copy, Default)]
pub(super) struct Latitude {
    pub cards: bool,
    pub sizes: bool,
}

/// [`Setup::resolve`] makes one.
pub struct Setup {
    pub profile: Profile,
    /// In llama-server's own terms, with the settings that its variables give.
    pub(super) arguments: Vec<String>,
    pub(super) latitude: Latitude,
    /// The cards on which servers from this home were running.
    pub(super) taken_cards: Vec<String>,
    /// The keys that the user set outside the profile.
    pub(super) overridden: Layer,
    pub(super) server: Server,
    pub models: Models,
    pub(crate) forecast: Forecast,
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

    pub(super) fn require_sound(&self) -> Result<()> {
        self.findings(Severity::Error).settle()
    }

    /// `None` for a binary from elsewhere.
    pub(crate) fn build(&self) -> Option<&Build> {
        self.server.build.as_ref()
    }

    pub(crate) fn passed(&self) -> Passed<'_> {
        Passed::new(&self.profile, &self.arguments)
    }

    /// Whether the user chose the devices in llama-server's own terms.
    pub(super) fn places_itself(&self) -> bool {
        self.latitude.cards || self.passed().has(&PLACING_FLAGS)
    }

    /// Whether llama-server chooses the context and the layers that the user did not.
    pub(super) fn fits_itself(&self) -> bool {
        self.latitude.sizes || self.passed().asks_for_fitting()
    }

    pub(super) fn api_keys(&self) -> Result<Vec<String>> {
        self.profile.api_keys_with(&self.arguments)
    }

    pub(super) fn stays_on_cpu(&self) -> bool {
        self.profile.gpu_layers == 0
            || self.server.backend() == Some(Backend::Cpu)
            || self.passed().value("--device").as_deref() == Some("none")
    }
}
