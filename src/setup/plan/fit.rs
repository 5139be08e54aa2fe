//! A plan against the memory that is free, and what would fit if it does not.

use super::empirical::MIB;
use super::remedies::{Remedy, Search};
use super::{Drafting, Item, Plan, Subject};
use crate::setup::profile::Profile;
use anyhow::Result;
use serde::Serialize;

/// Bytes that the server may use.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Available {
    /// Free on the card, less the reserve; `None` if no card is seen.
    pub device_bytes: Option<u64>,
    pub host_bytes: u64,
    /// The GPU is integrated, so what it holds comes out of the host's memory too.
    #[serde(rename = "shared", skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
}

impl Available {
    /// All that the host must have, where `own` bytes are not the device's.
    fn host_need(&self, own: u64, device: &Item) -> u64 {
        own.saturating_add(if self.is_shared { device.peak_bytes } else { 0 })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Fit {
    #[serde(flatten)]
    pub plan: Plan,
    pub device_total: Item,
    pub host_total: Item,
    pub available: Available,
    pub fits: bool,
    /// Changes to the profile, each of which would fit by itself.
    pub alternatives: Vec<String>,
    /// What each of those costs in speed and accuracy.
    pub alternative_costs: Vec<&'static str>,
}

impl Subject<'_> {
    /// The host's peak is left out: its caches rarely fill, and are the user's to bound.
    fn holds(&self, plan: &Plan) -> bool {
        let (device, host) = (Item::total(&plan.device), Item::total(&plan.host));
        self.available.device_bytes.is_none_or(|bytes| device.peak_bytes <= bytes)
            && self.available.host_need(host.loaded_bytes, &device) <= self.available.host_bytes
    }

    pub fn search(self) -> Search<impl Fn(&Profile) -> bool> {
        let fits = move |profile: &Profile| Plan::new(profile, &self).is_ok_and(|plan| self.holds(&plan));
        Search { fits, reads_quantised: self.forecast.is_on("attention") }
    }

    pub fn fit(self, profile: &Profile) -> Result<Fit> {
        let (plan, available) = (Plan::new(profile, &self)?, self.available);
        let (fits, tokens) = (self.holds(&plan), plan.tokens_per_slot);
        let base = Profile { context: Some(tokens), total_context: None, ..profile.clone() };
        let mut remedies = if fits { Vec::new() } else { self.search().single_changes(&base) };
        if !fits && (Self { drafting: Drafting::Off, ..self }.search().fits)(&base) {
            remedies.push(Remedy::of("speculation", "none", "no accuracy; decoding at about half the speed"));
        }
        let (alternatives, alternative_costs) = remedies.into_iter().map(|it| (it.wording, it.cost)).unzip();
        let (device_total, host_total) = (Item::total(&plan.device), Item::total(&plan.host));
        Ok(Fit { plan, device_total, host_total, available, fits, alternatives, alternative_costs })
    }
}

impl Fit {
    /// What is short and what to do, if the plan does not fit.
    pub fn shortfall(&self) -> Option<(String, String)> {
        let (needed, when, free) = match self.available.device_bytes {
            _ if self.fits => return None,
            Some(free) if self.device_total.peak_bytes > free => {
                (self.device_total.peak_bytes, "on the card at peak", free)
            }
            _ => {
                let of =
                    if self.available.is_shared { "of host memory, which the GPU shares" } else { "of host memory" };
                (
                    self.available.host_need(self.host_total.loaded_bytes, &self.device_total),
                    of,
                    self.available.host_bytes,
                )
            }
        };
        let problem = format!("it needs {} MiB {when}, and {} MiB are available", needed.div_ceil(MIB), free / MIB);
        let changes = self.alternatives.iter().zip(&self.alternative_costs);
        let changes: Vec<_> = changes.map(|(change, cost)| format!("\n  {change} (costs {cost})")).collect();
        let remedy = match changes.as_slice() {
            [] => {
                "no single change would fit: let `up` combine several, stop other programs, or try --profile 8gb or 9b"
                    .to_owned()
            }
            changes => format!("any one of these would fit:{}", changes.concat()),
        };
        Some((problem, remedy))
    }
}
