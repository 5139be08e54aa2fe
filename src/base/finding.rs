//! What a check found, each with its fix.

use super::hint::{hinted, hints};
use super::progress::say;
use anyhow::{Result, anyhow};
use serde::Serialize;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize, derive_more::Display)]
#[display("{severity}: {message}\nhint: {fix}")]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
    pub fix: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn error(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Error, message, fix);
    }

    pub fn warn(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Warning, message, fix);
    }

    pub fn add(&mut self, severity: Severity, message: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { severity, message: message.into(), fix: fix.into() });
    }

    pub fn record(&mut self, error: &anyhow::Error) {
        let fix = hints(error).first().copied().unwrap_or("run `ambient-engine doctor`");
        self.error(format!("{error:#}"), fix);
    }

    pub fn all_as(mut self, severity: Severity) -> Self {
        self.0.iter_mut().for_each(|finding| finding.severity = severity);
        self
    }

    /// Names the file in each message.
    pub fn about(mut self, path: &Path) -> Self {
        self.0.iter_mut().for_each(|finding| finding.message.insert_str(0, &format!("{}: ", path.display())));
        self
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|finding| finding.severity == Severity::Error)
    }

    pub fn print(&self) {
        self.0.iter().for_each(|finding| say!("{finding}"));
    }

    /// Prints the findings, except that the last error is returned.
    pub fn settle(&self) -> Result<()> {
        let mut rest = self.clone();
        let last_error = rest.0.iter().rposition(|finding| finding.severity == Severity::Error);
        let last_error = last_error.map(|at| rest.0.remove(at));
        rest.print();
        last_error.map_or(Ok(()), |error| Err(hinted(anyhow!(error.message), error.fix)))
    }
}

/// The candidate that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
