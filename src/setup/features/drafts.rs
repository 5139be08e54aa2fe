//! The part of the engine's report that says how drafts have fared, and what rounds cost on this card.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The variable that gives the engine a table of costs in place of those that it would measure.
pub const COSTS_VARIABLE: &str = "AMBIENT_DRAFT_COSTS";
/// Only an engine that plans its drafts by costs has this flag.
pub const COSTS_FLAG: &str = "--spec-draft-costs";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Drafts {
    pub passes: u64,
    pub tokens: u64,
    pub accepted_by_source: BTreeMap<String, u64>,
    pub by_position: Vec<Position>,
    pub steps: Steps,
    pub shortlist: Shortlist,
    pub remembered_tokens: u64,
    pub costs_given: bool,
    pub costs: Vec<Costs>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Position {
    pub drafted: u64,
    pub accepted: u64,
}

/// The drafter's own tokens that followed right ones.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Steps {
    pub tested: u64,
    pub right: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Shortlist {
    /// Zero for the whole vocabulary.
    pub tokens: u64,
    pub tested: u64,
    pub outside: u64,
}

/// Of rounds with so many sequences, and up to so many tokens of context in all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Costs {
    pub sequences: u64,
    pub context: u64,
    pub passes: Vec<Pass>,
    pub chains: Vec<Chain>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pass {
    pub columns: u64,
    pub ms: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Chain {
    pub steps: u64,
    pub ms: f64,
}

impl Steps {
    /// The share of those since `earlier` that were right.
    pub fn accuracy_since(self, earlier: Self) -> Option<f64> {
        let tested = self.tested.checked_sub(earlier.tested).filter(|&tested| tested > 0)?;
        Some(self.right.saturating_sub(earlier.right) as f64 / tested as f64)
    }
}
