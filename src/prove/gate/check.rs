//! One thing that the gate asked, and the answer.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Outcome {
    Pass,
    Warn,
    Fail,
    Skip,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    pub detail: String,
}

impl Check {
    pub fn new(name: &str, outcome: Outcome, detail: impl Into<String>) -> Self {
        Self { name: name.to_owned(), outcome, detail: detail.into() }
    }

    pub fn that(name: &str, holds: bool, detail: impl Into<String>) -> Self {
        Self::new(name, if holds { Outcome::Pass } else { Outcome::Fail }, detail)
    }

    /// The build died, or would not answer.
    pub fn crashed(error: &anyhow::Error) -> Self {
        Self::that("runs", false, format!("{error:#}"))
    }

    pub fn skipped(name: &str, why: impl Into<String>) -> Self {
        Self::new(name, Outcome::Skip, why)
    }
}

pub fn first_failure(checks: &[Check]) -> Option<&Check> {
    checks.iter().find(|check| check.outcome == Outcome::Fail)
}
