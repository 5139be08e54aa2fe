//! Everything that could stop `up`, checked in seconds.

mod machine;
mod serving;
mod tools;

use crate::base::home::Home;
use crate::base::{hint, vulkan};
use crate::build::backend::Backend;
use crate::build::store::Store;
use crate::build::suitability::gpu_in_place_of_nvidia;
use crate::build::toolchain::Search;
use crate::setup::Request;
use anyhow::Result;
use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Worth knowing, or something that `up` will see to.
    Warning,
    Error,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub subject: &'static str,
    pub status: Status,
    pub detail: String,
    pub fixes: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Diagnosis(Vec<Check>);

/// Examines this machine for serving `request`. Without a `backend`, it is examined for the one that `up` would use.
pub fn examine(home: &Home, search: &Search, backend: Option<Backend>, request: &Request) -> Result<Diagnosis> {
    let (profile, active) = (request.settle()?, Store::new(home).active().ok().flatten());
    let visible = profile.variable(vulkan::VISIBLE);
    let backend = backend.unwrap_or_else(|| match active.map(|active| active.build.manifest.backend) {
        Some(Backend::Vulkan) => Backend::Vulkan,
        Some(Backend::Cpu) if profile.synthetic => Backend::Cpu,
        _ if profile.gpu_layers == 0 => Backend::Cpu,
        Some(Backend::Cpu) | None if gpu_in_place_of_nvidia(visible.as_deref()).is_some() => Backend::Vulkan,
        _ => Backend::Cuda,
    });
    let mut report = Diagnosis::default();
    let is_built = Store::new(home).list()?.iter().any(|build| build.manifest.backend == backend);
    let needs = (backend == Backend::Cuda).then(|| machine::gpus(&mut report));
    let absence = if is_built { Status::Warning } else { Status::Error };
    if backend == Backend::Vulkan {
        machine::vulkan_devices(&mut report, visible.as_deref());
        tools::shaders(&mut report, search);
    }
    tools::examine(&mut report, search, needs.as_ref(), absence);
    machine::disk(&mut report, home, &profile, is_built)?;
    machine::memory(&mut report, backend)?;
    serving::examine(&mut report, home, &profile, request)?;
    Ok(report)
}

impl Diagnosis {
    pub fn is_healthy(&self) -> bool {
        self.0.iter().all(|check| check.status != Status::Error)
    }

    fn ok(&mut self, subject: &'static str, detail: impl ToString) {
        self.0.push(Check { subject, status: Status::Ok, detail: detail.to_string(), fixes: Vec::new() });
    }

    fn add(&mut self, status: Status, subject: &'static str, detail: impl ToString, fix: impl ToString) {
        self.0.push(Check { subject, status, detail: detail.to_string(), fixes: vec![fix.to_string()] });
    }

    /// What was found, or else the error with this weight.
    fn outcome(&mut self, status: Status, subject: &'static str, found: Result<String>) {
        match found {
            Ok(detail) => self.ok(subject, detail),
            Err(error) => self.record(status, subject, &error),
        }
    }

    fn record(&mut self, status: Status, subject: &'static str, error: &anyhow::Error) {
        let fixes = hint::hints(error).into_iter().map(String::from).collect();
        self.0.push(Check { subject, status, detail: format!("{error:#}"), fixes });
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { subject, status, detail, fixes } in &self.0 {
            let status = status.to_string();
            writeln!(f, "{status:8}{subject:10}{detail}")?;
            fixes.iter().try_for_each(|fix| writeln!(f, "{:18}fix: {fix}", ""))?;
        }
        Ok(())
    }
}
