//! The settings that are swept, and their values.

use crate::base::home::Home;
use crate::model::gguf::Gguf;
use crate::model::inspect::{self, Dflash};
use crate::model::weights;
use crate::serve::private::Prepared;
use crate::setup::features::drafts::COSTS_FLAG;
use crate::setup::profile::settings::{self, BOTH_CACHE_TYPES, VULKAN_ROWS, VULKAN_TILES};
use crate::setup::profile::{self, Profile};
use crate::setup::{Server, Setup};
use anyhow::{Context, Result};
use std::path::Path;
use std::str::FromStr;

const DRAFTER: &str = "drafter";
const DRAFT_VOCABULARY: &str = "draft_vocabulary";

#[derive(Clone, Debug)]
pub struct Axis {
    pub name: String,
    pub values: Vec<String>,
}

impl FromStr for Axis {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, values) = text.split_once('=').context("write it as KEY=VALUE,VALUE")?;
        let axis = Self::new(name.trim(), values.split(',').map(str::trim));
        let setting = settings::require(axis.keys()[0])?;
        axis.values.iter().try_for_each(|value| setting.read(value, Path::new("/")).map(drop))?;
        Ok(axis)
    }
}

impl Axis {
    fn new(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { name: name.to_owned(), values: values.into_iter().map(|value| value.to_string()).collect() }
    }

    /// The cache comes first, since a smaller one may be what lets the rest fit.
    pub fn usual(server: &Prepared) -> Vec<Self> {
        let Setup { models, profile, server: Server { has_engine, .. }, .. } = &server.setup;
        let mut axes = vec![Self::new(BOTH_CACHE_TYPES, ["f16", "q8_0"])];
        let lengths = (2..=5).chain(models.dflash().map(Dflash::most_drafts).filter(|&it| it > 5));
        // An engine that measures its costs chooses each round's length itself.
        let plans_rounds = server.setup.server.is_known_to_have(COSTS_FLAG)
            && (models.drafts_with_mtp() || models.dflash().is_some())
            && profile.draft_min_probability.is_none_or(|least| least <= 0.0);
        let is_open = models.speculation.is_some() && !plans_rounds;
        axes.extend(is_open.then(|| Self::new("draft_max", lengths)));
        if models.drafts_with_mtp() && *has_engine {
            let embedding = models.target.header().ok().and_then(|header| header.tensor(inspect::EMBEDDING));
            let tokens = embedding.map(|table| table.rows().next_power_of_two());
            axes.extend(tokens.map(|all| Self::new(DRAFT_VOCABULARY, [0, all / 4, all / 8, all / 16])));
            axes.push(Self::new("draft_window", [8, 4].map(|share| profile.context_total() / profile.slots / share)));
        }
        if server.runs_our_shaders() {
            axes.extend([Self::new("vulkan_rows", VULKAN_ROWS), Self::new("vulkan_tile", VULKAN_TILES)]);
        } else if *has_engine && !server.is_on_cpu() && !server.setup.is_for_vulkan() {
            axes.push(Self::new("prefetch_kib", [0, 2048, 4096]));
        }
        axes.push(Self::new("ubatch", [512, 1024, 2048]));
        axes
    }

    /// The pinned drafter of the other kind, MTP or DFlash, if it has been fetched and suits this model and server.
    pub fn other_drafter(home: &Home, server: &Prepared) -> Option<Self> {
        let models = &server.setup.models;
        let other = if models.dflash().is_some() { profile::DEFAULT } else { profile::DFLASH };
        let path = weights::locate(home, &profile::load(other).ok()?.weights.drafter?).ok()?;
        let header = Gguf::open(&path).ok()?.header;
        let is_loadable = Dflash::of(&header).is_none_or(|it| it.version < 2 || server.setup.server.may_load_dflash2());
        let fits = !inspect::check_drafter(models.target.header().ok()?, &header).has_errors();
        (models.speculation.is_some() && is_loadable && fits).then(|| Self::new(DRAFTER, [path.display()]))
    }

    /// What trying `value` sets. A drafter comes with the draft length that is usual for its kind.
    pub fn settings(&self, value: &str) -> Vec<(&str, String)> {
        let mut settings: Vec<_> = self.keys().into_iter().map(|key| (key, value.to_owned())).collect();
        if self.is_about_drafter() {
            let dflash = Gguf::open(Path::new(value)).ok().and_then(|file| Dflash::of(&file.header));
            let usual = || Some(profile::load(profile::DEFAULT).ok()?.draft_max);
            let length = dflash.map(|dflash| dflash.most_drafts()).or_else(usual);
            settings.push(("speculation", "auto".to_owned()));
            settings.extend(length.map(|length| ("draft_max", length.to_string())));
        }
        settings
    }

    pub fn keys(&self) -> Vec<&str> {
        if self.name == BOTH_CACHE_TYPES { vec!["cache_type_k", "cache_type_v"] } else { vec![&self.name] }
    }

    /// These hardly touch a cached turn, and are judged by reading a long prompt.
    pub fn is_about_prefill(&self) -> bool {
        matches!(self.name.as_str(), "batch" | "ubatch" | "vulkan_tile")
    }

    pub fn is_about_drafter(&self) -> bool {
        self.name == DRAFTER
    }

    /// What this loses depends on the language, so it is judged by prose in each as well.
    pub fn is_about_language(&self) -> bool {
        matches!(self.name.as_str(), DRAFT_VOCABULARY | DRAFTER)
    }

    /// Whether trying `value` would only repeat the measurement of `profile`.
    pub fn is_at(&self, value: &str, profile: &Profile) -> bool {
        !self.is_about_drafter() && self.keys().iter().all(|key| profile.text_of(key).as_deref() == Some(value))
    }
}
