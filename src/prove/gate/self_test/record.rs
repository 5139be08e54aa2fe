//! The file that a failed self-test leaves for a bug report. Only our own questions are asked, so it has no user's text.

use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::{files, gpu};
use crate::build::store::{Build, Manifest};
use crate::prove::gate::arguments;
use crate::prove::gate::check::{Check, Outcome};
use crate::setup::Setup;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::PathBuf;

const FORMAT: u32 = 1;

#[derive(Serialize)]
pub(super) struct Record {
    #[serde(skip)]
    path: PathBuf,
    /// The program, the card, each file's size and the settings.
    #[serde(flatten)]
    conditions: Value,
    attempts: Vec<Attempt>,
}

#[derive(Serialize)]
struct Attempt {
    build: Manifest,
    /// What was added to `AMBIENT_DISABLE`.
    disabled: String,
    #[serde(flatten)]
    check: Check,
}

impl Record {
    pub fn new(home: &Home, setup: &Setup) -> Self {
        let models = [&setup.models.target].into_iter().chain(&setup.models.drafter);
        let mut settings = BTreeMap::from(arguments::keyed(&setup.profile));
        settings.extend(setup.models.speculation.clone().map(|types| ("speculation", types)));
        settings.extend(setup.profile.variable("AMBIENT_DISABLE").map(|list| ("AMBIENT_DISABLE", list)));
        let card =
            || setup.choose_card().ok().flatten().map(|card| format!("{} (sm_{})", card.name, card.architecture));
        let conditions = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "card": setup.device_and_driver().or_else(card),
            "driver": gpu::query().ok().flatten().map(|gpus| gpus.driver),
            "files": BTreeMap::from_iter(models.map(|model| (&model.name, model.bytes()))),
            "settings": settings,
        });
        Self { path: home.reports().join("self-test.json"), conditions, attempts: Vec::new() }
    }

    /// From the first failure on, the file is kept up to date, so a search that is interrupted leaves it too.
    pub fn add(&mut self, build: &Build, disabled: &str, check: &Check) {
        self.attempts.push(Attempt { build: build.manifest.clone(), disabled: disabled.into(), check: check.clone() });
        if let Some(Err(error)) = self.first_failure().map(|_| files::write_record(&self.path, FORMAT, self)) {
            say!("warning: {error:#}");
        }
    }

    /// What went wrong, if it did so in this run, and where the record is.
    pub fn summary(&self) -> String {
        let failure = self.first_failure().map(|check| format!("{}\n", check.detail)).unwrap_or_default();
        format!("{failure}A bug report should attach {}, which holds none of your text.", self.path.display())
    }

    fn first_failure(&self) -> Option<&Check> {
        self.attempts.iter().map(|attempt| &attempt.check).find(|check| check.outcome == Outcome::Fail)
    }
}
