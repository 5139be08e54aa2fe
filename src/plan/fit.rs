//! A plan against the memory that is free, and what would fit if it does not.

use super::empirical::MIB;
use super::{CONTEXT_STEP, Drafting, Item, Layout, Plan, Subject};
use crate::profile::Profile;
use anyhow::Result;
use serde::Serialize;

/// Bytes that the server may use.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Available {
    /// Free on the card, less the reserve; `None` if no card is seen.
    pub device_bytes: Option<u64>,
    pub host_bytes: u64,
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
}

impl Available {
    /// The host's peak is left out: its caches rarely fill, and are the user's to bound.
    fn holds(&self, plan: &Plan) -> bool {
        self.device_bytes.is_none_or(|bytes| Item::total(&plan.device).peak_bytes <= bytes)
            && Item::total(&plan.host).loaded_bytes <= self.host_bytes
    }
}

impl Fit {
    pub fn new(profile: &Profile, subject: &Subject, available: Available) -> Result<Self> {
        Self::laid_out(profile, subject, Layout::default(), available)
    }

    pub(crate) fn laid_out(profile: &Profile, subject: &Subject, layout: Layout, available: Available) -> Result<Self> {
        let plan = Plan::laid_out(profile, subject, layout)?;
        let fits = available.holds(&plan);
        let alternatives = if fits { Vec::new() } else { alternatives(profile, subject, layout, available, &plan) };
        let (device_total, host_total) = (Item::total(&plan.device), Item::total(&plan.host));
        Ok(Self { plan, device_total, host_total, available, fits, alternatives })
    }

    /// What is short and what to do, if the plan does not fit.
    pub fn shortfall(&self) -> Option<(String, String)> {
        let (needed, when, free) = match self.available.device_bytes {
            _ if self.fits => return None,
            Some(free) if self.device_total.peak_bytes > free => {
                (self.device_total.peak_bytes, "on the card at peak", free)
            }
            _ => (self.host_total.loaded_bytes, "of host memory", self.available.host_bytes),
        };
        let problem = format!("it needs {} MiB {when}, and {} MiB are available", needed.div_ceil(MIB), free / MIB);
        let remedy = match self.alternatives.as_slice() {
            [] => "no single change would fit: stop other programs, or try --profile 9b".to_owned(),
            changes => format!("any one of these would fit: {}", changes.join("; ")),
        };
        Some((problem, remedy))
    }
}

fn alternatives(
    profile: &Profile,
    subject: &Subject,
    layout: Layout,
    available: Available,
    plan: &Plan,
) -> Vec<String> {
    let base = Profile { context: Some(plan.tokens_per_slot), total_context: None, ..profile.clone() };
    let holds = |profile: &Profile, subject: &Subject| {
        Plan::laid_out(profile, subject, layout).is_ok_and(|plan| available.holds(&plan))
    };
    let fits = |profile: Profile| holds(&profile, subject);
    let eight_bit = Profile { cache_type_k: "q8_0".into(), cache_type_v: "q8_0".into(), ..base.clone() };
    let changes = [
        largest(0, base.device_checkpoints, |count| fits(Profile { device_checkpoints: count, ..base.clone() }))
            .map(|count| format!("device_checkpoints = {count}")),
        largest(1, base.slots, |slots| fits(Profile { slots, ..base.clone() }))
            .map(|slots| format!("slots = {slots} with context = {}", plan.tokens_per_slot)),
        fits(eight_bit).then(|| "cache_type_k and cache_type_v = \"q8_0\"".to_owned()),
        largest(1, plan.tokens_per_slot / CONTEXT_STEP, |steps| {
            fits(Profile { context: Some(steps * CONTEXT_STEP), ..base.clone() })
        })
        .map(|steps| format!("context = {}", steps * CONTEXT_STEP)),
        holds(&base, &Subject { drafting: Drafting::Off, ..*subject }).then(|| "speculation = \"none\"".to_owned()),
    ];
    changes.into_iter().flatten().collect()
}

/// The largest value from `low` to below `too_large` that fits, given that smaller ones fit too.
fn largest(low: u64, too_large: u64, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let values: Vec<u64> = (low..too_large).collect();
    values[..values.partition_point(|&value| fits(value))].last().copied()
}
