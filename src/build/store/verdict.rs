//! What the last gate said of a build.

use super::Build;
use crate::base::files;
use anyhow::Result;
use serde::{Deserialize, Serialize};

const FILE: &str = "gate.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub passed: bool,
    /// The reason for a failure, in one line.
    pub summary: String,
    /// The card, model and size, so that only like speeds are compared.
    pub conditions: String,
    pub turn_ms: Option<f64>,
    /// What the gates that the build has passed have covered, in the gate's own terms.
    #[serde(default)]
    pub covered: serde_json::Value,
}

impl Build {
    pub fn verdict(&self) -> Option<Verdict> {
        files::read_record(&self.dir.join(FILE), FORMAT).ok()
    }

    pub fn has_failed(&self) -> bool {
        self.verdict().is_some_and(|verdict| !verdict.passed)
    }

    pub fn record(&self, verdict: &Verdict) -> Result<()> {
        files::write_record(&self.dir.join(FILE), FORMAT, verdict)
    }
}
