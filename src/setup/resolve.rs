//! A setup: the profile, the user's overrides, the binary and the model files, merged in one step.

use super::binary::Server;
use super::features::Forecast;
use super::models::Models;
use super::placement::Placement;
use super::plan::empirical::MIB;
use super::profile::{Layer, Passed, Profile, Purpose, syntax};
use super::request::{Latitude, Request};
use super::{forecast, rules};
use crate::base::finding::{Findings, Severity};
use crate::base::home::Home;
use crate::base::host;
use crate::base::register;
use crate::build::backend::Backend;
use crate::build::store::Build;
use anyhow::Result;

/// llama-server's own default, which suits a host with 32 GiB free.
const MAX_CACHE_RAM_MIB: u64 = 8192;
const PLACING_FLAGS: [&str; 5] = ["--device", "--split-mode", "--tensor-split", "--main-gpu", "--rpc"];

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
    pub fn resolve(home: &Home, request: &Request) -> Result<Self> {
        let (layer, overridden) = request.layers()?;
        let mut profile = layer.settle()?;
        profile.env.extend(request.variables.iter().cloned());
        if profile.cache_ram_mib.is_none() {
            // A power of two, so that the command does not change with every megabyte in use.
            let quarter = (host::available_memory()? / 4 / MIB).clamp(256, MAX_CACHE_RAM_MIB);
            profile.cache_ram_mib = Some(1 << quarter.ilog2());
        }
        profile.alias.take_if(|_| request.latitude.alias);
        profile.cache_dir.get_or_insert_with(|| home.prefix_cache());
        let (mut missing, mut faults) = (Findings::default(), Findings::default());
        let server = Server::find(home, &profile, &mut missing);
        let mut arguments = request.server_arguments(|flag| !server.is_known_to_lack(flag));
        if request.is_unadorned {
            // The profile has taken in every argument that is also one of its keys.
            (profile.args, arguments) = (about_placement(&profile.args), about_placement(&arguments));
            (profile.lora, profile.mmproj, profile.weights.mmproj) = (None, None, None);
        }
        let passed = Passed::new(&profile, &arguments);
        let (purpose, offloads_projector) = (passed.purpose(), passed.switch("--mmproj-offload"));
        if purpose != Purpose::Chat || passed.has(&["--spec-draft-hf"]) {
            profile.speculation = "none".to_owned();
        }
        profile.mmproj_on_host = offloads_projector.map_or(profile.mmproj_on_host, |offloads| !offloads);
        let models = match purpose {
            Purpose::Chat | Purpose::Embedding => Models::find(home, &profile, &mut missing, &mut faults)?,
            Purpose::OwnModels | Purpose::Printing => Models::default(),
        };
        let mut setup = Self {
            profile,
            arguments,
            latitude: request.latitude,
            taken_cards: register::entries(home).into_iter().filter_map(|entry| entry.card).collect(),
            overridden,
            server,
            models,
            forecast: Forecast::default(),
            missing,
            faults,
            violations: Findings::default(),
        };
        setup.forecast = forecast::of(&setup);
        settle_drafts_from_inside(&mut setup);
        if setup.profile.fills_memory {
            setup.profile.context = setup.largest_context(&Placement::assume(&setup, None)).or(setup.profile.context);
        }
        rules::check_runtime(&setup.models, &setup.server, &mut setup.faults);
        setup.violations = rules::check(&setup, request);
        Ok(setup)
    }

    /// Every finding, with what is missing counted as `absence`.
    pub fn findings(&self, absence: Severity) -> Findings {
        let mut all = self.missing.clone().all_as(absence);
        all.0.extend(self.faults.0.iter().chain(&self.violations.0).cloned());
        all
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
        self.profile.api_keys(&self.arguments)
    }

    pub fn stays_on_cpu(&self) -> bool {
        self.profile.gpu_layers == 0
            || self.server.backend() == Some(Backend::Cpu)
            || self.passed().value("--device").as_deref() == Some("none")
    }
}

/// The arguments that say where the model runs.
fn about_placement(arguments: &[String]) -> Vec<String> {
    const FURTHER: [&str; 6] =
        ["--n-gpu-layers", "--override-tensor", "--kv-offload", "--threads", "--fit", "--fit-target"];
    syntax::only(arguments, |argument| argument.is_any(&PLACING_FLAGS) || argument.is_any(&FURTHER))
}

/// An MTP block inside a folded file reads a rotated embedding, and only the engine's draft graph turns that back.
fn settle_drafts_from_inside(setup: &mut Setup) {
    let Setup { profile, models, server, .. } = &*setup;
    let rotation = models.target.inspection().and_then(|inspection| inspection.rotation.as_ref());
    // Someone else's server may be a newer fork, whose own graph can.
    let is_ours = server.build.is_some() || server.has_engine;
    let needs_graph = is_ours && models.drafter.is_none() && rotation.is_some_and(|keys| keys.folded_embedding);
    let Some(why) = setup.forecast.why_off("draft-graph").filter(|_| needs_graph) else { return };
    let problem = format!(
        "the engine's draft graph is off ({why}), so this server cannot draft with the MTP block inside {}",
        models.target.path.display()
    );
    if profile.speculation != "auto" {
        return setup.faults.error(problem, "remove that cause, or set speculation to auto or none");
    }
    setup.faults.warn(format!("{problem}; it serves without drafts"), "remove that cause, or set speculation to none");
    setup.models.speculation = None;
    setup.forecast = forecast::of(setup);
}
