//! What is measured: servers that we start, and endpoints that already run.

use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::build::store::Store;
use crate::prove::workload::{Endpoint, Scale};
use crate::serve::private::{Prepared, Private};
use crate::setup::models::Models;
use crate::setup::{Request, Setup};
use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// A replay at full size takes a processor hours.
pub const CPU_SIZE: u64 = 2048;

pub enum Contender {
    // The server is dropped first, since it may still write to its folder.
    Local { running: Option<Box<Private>>, prepared: Box<Prepared> },
    Remote(Endpoint),
}

/// What a figure must be quoted with.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Identity {
    /// A build's id, a binary's path or a URL.
    pub name: String,
    pub device: Option<String>,
    pub model: String,
    pub synthetic: bool,
    pub disabled_features: Option<String>,
    pub slots: Option<u64>,
    pub speculation: Option<String>,
}

/// The llama-server of a build's id, of the start of one, or of a path to the binary or its directory.
pub fn find_server(home: &Home, name: &str) -> Result<PathBuf> {
    if !name.contains('/') {
        return Ok(Store::new(home).find(name)?.server());
    }
    let path = Path::new(name);
    let found =
        [path.to_owned(), path.join("llama-server"), path.join("bin/llama-server")].into_iter().find(|it| it.is_file());
    found.with_context(|| format!("{name} is not a llama-server, and holds none")).hint("give a build's id or path")
}

impl Contender {
    pub fn local(home: &Home, request: &Request) -> Result<Self> {
        Ok(Self::Local { prepared: Box::new(Prepared::new(home, request)?), running: None })
    }

    pub fn prepared(&self) -> Option<&Prepared> {
        match self {
            Self::Local { prepared, .. } => Some(prepared),
            Self::Remote(_) => None,
        }
    }

    /// Starts the server if it is not running, and gives `work` its endpoint.
    pub fn serve<T>(&mut self, work: impl FnOnce(&Endpoint) -> Result<T>) -> Result<T> {
        match self {
            Self::Remote(endpoint) => work(endpoint),
            Self::Local { prepared, running } => {
                let server = match running {
                    Some(server) => server,
                    None => running.insert(Box::new(prepared.start()?)),
                };
                work(&Endpoint::of(&server.ready)).map_err(|error| server.explain(error))
            }
        }
    }

    pub fn stop(&mut self) {
        if let Self::Local { running, .. } = self {
            *running = None;
        }
    }

    pub(super) fn stop_and_keep_on_disk(&mut self, keeps: &str) -> Result<()> {
        self.stop();
        if let Self::Local { prepared, .. } = self { prepared.keep_on_disk(keeps) } else { Ok(()) }
    }

    /// The context that prompts are scaled to.
    pub fn size(&self, asked: Option<u64>) -> Result<u64> {
        let context = self.context();
        let usual = if self.prepared().is_some_and(Prepared::is_on_cpu) { CPU_SIZE } else { Scale::FULL };
        let needed = asked.unwrap_or(0).max(2 * Scale::SMALLEST);
        if context < needed {
            return Err(anyhow!("a slot holds {context} tokens, and the prompts need {needed}"))
                .hint("raise `context`, or lower --size");
        }
        // The reply needs room too, and does not shrink with the prompt.
        Ok(asked.unwrap_or(usual.min(if context < Scale::FULL { context - Scale::SMALLEST } else { context })))
    }

    pub fn context(&self) -> u64 {
        let known = match self {
            Self::Local { prepared, .. } => Some(prepared.setup.profile.context_total() / prepared.setup.profile.slots),
            Self::Remote(endpoint) => endpoint.look_up("/props")["default_generation_settings"]["n_ctx"].as_u64(),
        };
        known.filter(|&tokens| tokens > 0).unwrap_or(Scale::FULL)
    }

    pub fn identity(&self) -> Identity {
        match self {
            Self::Remote(endpoint) => Identity {
                name: endpoint.url(),
                model: endpoint.model.clone(),
                synthetic: endpoint.is_synthetic(),
                slots: endpoint.look_up("/props")["total_slots"].as_u64(),
                ..Identity::default()
            },
            Self::Local { prepared, .. } => Identity::of(prepared),
        }
    }
}

impl Identity {
    pub fn of(prepared: &Prepared) -> Self {
        let Setup { profile, models: Models { target, speculation, .. }, server, .. } = &prepared.setup;
        let file = target.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let described =
            target.inspection().and_then(|it| Some(format!("{file} ({}, {})", it.name.as_ref()?, it.format)));
        Self {
            name: server.build.as_ref().map_or(server.path.display().to_string(), |build| build.manifest.id.clone()),
            device: Some(prepared.placement.to_string()),
            model: described.unwrap_or(file),
            synthetic: target.header().is_ok_and(|header| header.text("general.basename") == Some("synthetic")),
            disabled_features: profile.variable("AMBIENT_DISABLE").filter(|list| !list.is_empty()),
            slots: Some(profile.slots),
            speculation: speculation.clone(),
        }
    }

    /// Says with the device that the engine pads its launches, since that changes every figure.
    pub fn note_occupancy(&mut self, endpoint: &Endpoint) {
        if let Some(report) = endpoint.report().ok().flatten().filter(|report| report.rtx_occupancy) {
            let device = self.device.take().or(report.device).unwrap_or("its device".to_owned());
            self.device = Some(format!("{device} at an RTX card's occupancy"));
        }
    }

    /// The model and the card, in a sentence's words.
    pub fn conditions(&self) -> String {
        let device = self.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
        let weights = if self.synthetic { ", synthetic weights" } else { "" };
        let disabled = self.disabled_features.as_ref().map(|list| format!(", AMBIENT_DISABLE={list}"));
        format!("{}{device}{weights}{}", self.model, disabled.unwrap_or_default())
    }
}
