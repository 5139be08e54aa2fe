//! The engine's answer to `GET /ambient`.

use super::drafts::Drafts;
use super::feature::{Feature, losses};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// It needs the API key, and never wakes a sleeping server.
pub const ROUTE: &str = "/ambient";
const RTX_OCCUPANCY_NOTE: &str = "AMBIENT_RTX_OCCUPANCY is set, which slows a larger card for measuring";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    /// Where the engine's graph runs, as in `CUDA0` or `CPU`; `None` if the model runs on upstream's graph.
    pub device: Option<String>,
    /// Whether launches are padded to an RTX card's occupancy, for measuring.
    #[serde(default)]
    pub rtx_occupancy: bool,
    #[serde(default)]
    pub features: Vec<Feature>,
    #[serde(default)]
    pub memory: Vec<Memory>,
    /// `None` where the engine chooses no drafts.
    #[serde(default)]
    pub drafts: Option<Drafts>,
}

/// What is allocated now, under the name that the plan gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Memory {
    pub name: String,
    #[serde(default)]
    pub device_bytes: u64,
    #[serde(default)]
    pub host_bytes: u64,
}

impl Report {
    /// Reads the answer to a GET of [`ROUTE`]. A stock server has no such route, and gives `None`.
    pub fn from_answer(status: u16, body: &str) -> Result<Option<Self>> {
        match status {
            200 => {}
            404 => return Ok(None),
            _ => bail!("the server answered {status} to GET {ROUTE}"),
        }
        let report: Self = serde_json::from_str(body).context("the engine's report is unreadable")?;
        ensure!(report.format == FORMAT, "the engine's report has format {}, not {FORMAT}", report.format);
        Ok(Some(report))
    }

    /// A sentence for each thing that makes the engine slower than it could be.
    pub fn slowdowns(&self) -> impl Iterator<Item = String> {
        losses(&self.features).into_iter().chain(self.rtx_occupancy.then(|| RTX_OCCUPANCY_NOTE.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::features::State;

    #[test]
    fn a_newer_engine_may_add_fields_and_states() {
        let body = r#"{"format": 1, "new": 1, "features": [{"name": "x", "state": "warming", "new": []}]}"#;
        let report = Report::from_answer(200, body).unwrap().unwrap();
        assert_eq!((report.device, report.features[0].state), (None, State::Unknown));
    }

    #[test]
    fn only_a_missing_route_means_no_report() {
        assert!(Report::from_answer(404, "Not Found").unwrap().is_none());
        for (status, body) in [(401, "{}"), (200, "<html>"), (200, r#"{"format": 2}"#)] {
            assert!(Report::from_answer(status, body).is_err(), "{status} {body}");
        }
    }
}
