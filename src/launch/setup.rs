//! One step that merges the profile, the user's overrides, the binary and the model files.

use super::command::without;
use super::models::Models;
use super::placement::Placement;
use super::rules;
use super::server::{ENGINE_FLAG, Server};
use crate::finding::{Findings, Severity};
use crate::home::Home;
use crate::host;
use crate::plan::{Available, Fit, Runtime, Subject, empirical::MIB};
use crate::profile::{self, Layer, Profile, settings};
use anyhow::{Context, Result};

/// llama-server's own default, which suits a host with 32 GiB free.
const MAX_CACHE_RAM_MIB: u64 = 8192;

/// What the user asked for.
#[derive(Clone, Debug)]
pub struct Request {
    /// A built-in profile's name, or a file.
    pub profile: String,
    /// Profile keys and their values, as in `("port", "8081")`.
    pub overrides: Vec<(String, String)>,
    /// llama-server's own arguments. They are passed as they are, and win over everything else.
    pub arguments: Vec<String>,
    /// Variables for the server, which win over the profile's `env`.
    pub variables: Vec<(String, String)>,
}

impl Request {
    pub fn new(profile: &str) -> Self {
        Self { profile: profile.to_owned(), overrides: Vec::new(), arguments: Vec::new(), variables: Vec::new() }
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.overrides.push((key.to_owned(), value.to_string()));
        self
    }

    /// As [`Self::with`], but it also wins over llama-server's own arguments.
    pub fn forcing(mut self, key: &str, value: impl ToString) -> Self {
        self.arguments = without(&self.arguments, key);
        self.with(key, value)
    }

    /// Sets `AMBIENT_DISABLE`.
    pub fn disabling(mut self, features: &str) -> Self {
        self.variables.push(("AMBIENT_DISABLE".to_owned(), features.to_owned()));
        self
    }

    /// Whether the user set this key outside the profile.
    pub fn overrides(&self, key: &str) -> Result<bool> {
        Ok(self.layers()?.1.has(key))
    }

    /// One layer that says all that this request does.
    pub fn flatten(&self) -> Result<Layer> {
        let here = std::env::current_dir().context("finding the current directory")?;
        Ok(self.layers()?.0.with_further_arguments(Layer::from_arguments(&self.arguments, &here)?.1))
    }

    /// The profile with every override applied.
    pub fn settle(&self) -> Result<Profile> {
        self.layers()?.0.settle()
    }

    /// Everything, and the part of it that did not come from the profile.
    fn layers(&self) -> Result<(Layer, Layer)> {
        let here = std::env::current_dir().context("finding the current directory")?;
        let mut own = Layer::from_environment(&here)?;
        for (key, value) in &self.overrides {
            let mut layer = Layer::default();
            layer.set(settings::require(key)?, value, &here).with_context(|| key.clone())?;
            own = own.under(layer);
        }
        let own = own.under(Layer::from_arguments(&self.arguments, &here)?.0);
        Ok((Layer::defaults()?.under_profile(profile::read(&self.profile)?).under(own.clone()), own))
    }
}

pub struct Setup {
    pub profile: Profile,
    pub(super) arguments: Vec<String>,
    /// The keys that the user set outside the profile.
    pub(super) overridden: Layer,
    pub(super) server: Server,
    pub models: Models,
    /// What is not there yet: a build, or weights. It stops a launch, but not a plan or a printed command.
    pub missing: Findings,
    /// Faults of the model files.
    pub faults: Findings,
    /// Broken rules of the profile.
    pub violations: Findings,
}

impl Setup {
    pub fn resolve(home: &Home, request: &Request) -> Result<Self> {
        let (layer, overridden) = request.layers()?;
        let mut profile = layer.settle()?;
        profile.env.extend(request.variables.iter().cloned());
        if profile.cache_ram_mib.is_none() {
            // A power of two, so that the command does not change with every megabyte in use.
            let quarter = (host::available_memory()? / 4 / MIB).clamp(256, MAX_CACHE_RAM_MIB);
            profile.cache_ram_mib = Some(1 << quarter.ilog2());
        }
        let (mut missing, mut faults) = (Findings::default(), Findings::default());
        let server = Server::find(home, &profile, &mut missing);
        let models = Models::find(home, &profile, &mut missing, &mut faults)?;
        let (arguments, violations) = (request.arguments.clone(), Findings::default());
        let mut setup = Self { profile, arguments, overridden, server, models, missing, faults, violations };
        rules::check_runtime(&setup.models, &setup.server, &mut setup.faults);
        setup.violations = rules::check(&setup);
        Ok(setup)
    }

    /// Every finding, with what is missing counted as `absence`.
    pub fn findings(&self, absence: Severity) -> Findings {
        let mut all = self.missing.clone().all_as(absence);
        all.0.extend(self.faults.0.iter().chain(&self.violations.0).cloned());
        all
    }

    pub(super) fn require_sound(&self) -> Result<()> {
        self.findings(Severity::Error).settle()
    }

    /// The plan against the card that a launch would use, or against one with `device_bytes` free.
    pub fn fit(&self, device_bytes: Option<u64>) -> Result<Fit> {
        self.fit_on(&Placement::assume(self, device_bytes))
    }

    pub(super) fn fit_on(&self, placement: &Placement) -> Result<Fit> {
        let copies = self.models.speculation.is_some()
            && self.server.runs("draft-copy")
            && !self.server.is_known_to_lack("--spec-draft-copy");
        let subject = Subject {
            target: self.models.target.header()?,
            drafting: self.models.drafting()?,
            projector_bytes: self.models.projector.as_ref().map_or(0, |model| model.bytes()),
            adapter_bytes: self.models.adapter.as_ref().map_or(0, |model| model.bytes()),
            runtime: Runtime {
                architecture: placement.architecture(),
                journal: self.server.runs("state"),
                device_checkpoints: self.server.runs("state")
                    && self.server.runs("checkpoints")
                    && !self.server.is_known_to_lack(ENGINE_FLAG),
                copied_drafts: if copies { self.profile.copied_drafts() } else { 0 },
                draft_head_on_host: self.leaves_draft_head_on_host(),
            },
        };
        let device_bytes = placement.usable_bytes(self.profile.reserve_mib * MIB);
        Fit::new(&self.profile, &subject, Available { device_bytes, host_bytes: host::available_memory()? })
    }
}
