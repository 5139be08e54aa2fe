//! What a gate covered, and what a launch would run beyond that.

use super::arguments;
use super::check::{Check, Outcome};
use super::shapes::Reach;
use crate::build::store::Build;
use crate::setup::{Model, Setup};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub(super) const NAME: &str = "coverage";
/// A build remembers this many gates that it passed, so that one profile's does not undo another's.
const REMEMBERED: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Coverage {
    /// What must be the same. A setup that does not draft has no entries about drafting.
    settings: BTreeMap<String, String>,
    /// The names in `AMBIENT_DISABLE`.
    disabled: BTreeSet<String>,
    /// What may be less.
    reach: Reach,
}

/// One sentence on what this launch would run that no gate of the build covered. A build that has no verdict, or has
/// failed, gives `None`: there is more to say of those.
pub fn ungated(setup: &Setup) -> Option<String> {
    let build = setup.build().filter(|build| build.verdict().is_some_and(|verdict| verdict.passed))?;
    let (id, wanted) = (&build.manifest.id, Coverage::of(setup).ok()?);
    let nearest = Coverage::of_passes(build).iter().map(|gated| gated.lacks(&wanted)).min_by_key(Vec::len);
    let gaps = nearest.unwrap_or_else(|| vec!["any profile on record".to_owned()]);
    (!gaps.is_empty()).then(|| {
        let size = wanted.reach.context;
        let gaps = gaps.join(", ");
        format!("build {id} was not gated with {gaps}; gate it with this profile, at a size of {size} or more")
    })
}

impl Coverage {
    /// All that this setup can run.
    pub fn of(setup: &Setup) -> Result<Self> {
        let Setup { profile, models, .. } = setup;
        let (adapters, others): (Vec<_>, Vec<_>) =
            arguments::further(setup)?.into_iter().partition(|words| words[0].starts_with("--lora"));
        let adapters: Vec<_> = adapters.into_iter().flat_map(|words| words.into_iter().skip(1)).collect();
        let listed = |words: Vec<String>| if words.is_empty() { "none".to_owned() } else { words.join(" ") };
        let mut settings = Vec::from(arguments::keyed(profile));
        settings.extend([
            ("model", name_and_size(&models.target)),
            ("lora", listed(adapters)),
            ("args", listed(others.concat())),
        ]);
        if let Some(speculation) = &models.speculation {
            settings.extend([
                ("speculation", speculation.clone()),
                ("drafter", listed(models.drafter.iter().map(name_and_size).collect())),
                ("draft_min_probability", profile.draft_min_probability.unwrap_or(0.0).to_string()),
            ]);
            let keys = ["draft_max", "draft_copy", "draft_vocabulary"];
            settings.extend(keys.map(|key| (key, profile.text_of(key).unwrap_or_default())));
        }
        let disabled = profile.variable("AMBIENT_DISABLE").unwrap_or_default();
        Ok(Self {
            settings: settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            disabled: disabled.replace(',', " ").split_whitespace().map(str::to_owned).collect(),
            reach: Reach::of(profile),
        })
    }

    fn of_passes(build: &Build) -> Vec<Self> {
        build.verdict().and_then(|verdict| serde_json::from_value(verdict.covered).ok()).unwrap_or_default()
    }

    /// What a gate covers that goes only as far as `reach`, and the check that says so.
    pub fn cut_to(self, reach: Reach) -> (Self, Check) {
        let gated = Self { reach, ..self.clone() };
        let check = match &gated.lacks(&self)[..] {
            [] => Check::new(NAME, Outcome::Pass, "every kernel shape that the profile can reach is compared"),
            gaps => {
                let (gaps, size) = (gaps.join(" and "), self.reach.context);
                Check::new(NAME, Outcome::Warn, format!("{gaps} are not compared; --size {size} covers them"))
            }
        };
        (gated, check)
    }

    /// The build's list after it has passed with this.
    pub fn added_to(self, build: &Build) -> Vec<Self> {
        let earlier = Self::of_passes(build).into_iter().filter(|earlier| !self.lacks(earlier).is_empty());
        [self.clone()].into_iter().chain(earlier).take(REMEMBERED).collect()
    }

    fn lacks(&self, wanted: &Self) -> Vec<String> {
        let mut gaps = Vec::new();
        match (self.disabled.contains("all"), wanted.disabled.contains("all")) {
            (true, true) => {}
            (true, false) => gaps.push("the engine on".to_owned()),
            (false, true) => gaps.push("the engine off".to_owned()),
            (false, false) => {
                gaps.extend(self.disabled.difference(&wanted.disabled).map(|name| format!("the feature {name} on")));
                gaps.extend(wanted.disabled.difference(&self.disabled).map(|name| format!("the feature {name} off")));
            }
        }
        let differs = |(key, value): &(&String, &String)| match self.settings.get(*key) {
            Some(gated) => gated != *value,
            // Of a gate without drafts, one word is enough.
            None => !key.starts_with("draft"),
        };
        gaps.extend(wanted.settings.iter().filter(differs).map(|(key, value)| format!("{key} = {value}")));
        let (gated, wanted) = (self.reach, wanted.reach);
        gaps.extend((wanted.slots > gated.slots).then(|| format!("slots = {}", wanted.slots)));
        gaps.extend((wanted.ubatch > gated.ubatch).then(|| format!("steps of over {} tokens", gated.ubatch)));
        gaps.extend((wanted.context > gated.context).then(|| format!("contexts of over {} tokens", gated.context)));
        gaps
    }
}

/// A file may be moved, and reading gigabytes for a digest would hold up every launch.
fn name_and_size(model: &Model) -> String {
    format!("{} ({} bytes)", model.path.file_name().unwrap_or_default().display(), model.bytes())
}
