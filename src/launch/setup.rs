//! The profile, the user's overrides, the binary and the model files, merged.

use super::models::Models;
use super::server::Server;
use crate::engine::Forecast;
use crate::finding::{Findings, Severity};
use crate::profile::{Layer, Passed, Profile};
use crate::store::{Backend, Build};
use anyhow::Result;

const PLACING_FLAGS: [&str; 8] =
    ["--device", "-dev", "--split-mode", "-sm", "--tensor-split", "-ts", "--main-gpu", "-mg"];

/// [`Setup::resolve`] makes one.
pub struct Setup {
    pub profile: Profile,
    pub(super) arguments: Vec<String>,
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
        self.passed().has(&PLACING_FLAGS) || self.profile.variable("LLAMA_ARG_DEVICE").is_some()
    }

    pub(super) fn stays_on_cpu(&self) -> bool {
        self.profile.gpu_layers == 0
            || self.server.backend() == Some(Backend::Cpu)
            || self.passed().value(&["--device", "-dev"], "DEVICE").as_deref() == Some("none")
    }
}
