//! The fast paths, and the words for those that are off.

use crate::base::table::printable;
use serde::{Deserialize, Serialize};

/// One cause can turn off twenty features. The table lists the dearest first, and JSON output has them all.
const COSTS_SAID: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub name: String,
    pub state: State,
    /// Why it is not on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// Whether `AMBIENT_DISABLE` names it.
    #[serde(default)]
    pub asked: bool,
    /// What is lost while it is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    On,
    /// This model could use it, and does not.
    Off,
    /// It has nothing to do.
    Unused,
    /// A newer engine's word.
    #[serde(other)]
    Unknown,
}

/// One sentence for each cause that turns some of these features off, with what that costs.
pub fn losses(features: &[Feature]) -> Vec<String> {
    let off: Vec<_> = features.iter().filter(|feature| feature.state == State::Off).collect();
    let causes = distinct(off.iter().map(|feature| feature.why.as_deref()));
    let group = |why| off.iter().copied().filter(|feature| feature.why.as_deref() == why).collect::<Vec<_>>();
    causes.into_iter().map(|why| sentence(&group(why), why)).collect()
}

fn sentence(group: &[&Feature], why: Option<&str>) -> String {
    let names: Vec<_> = group.iter().map(|feature| feature.name.as_str()).collect();
    let mut text = match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("the fast paths {} and {last} are off", rest.join(", ")),
        _ => format!("the fast path {} is off", names.concat()),
    };
    text.extend(why.map(|why| format!(" ({why})")));
    let costs = distinct(group.iter().filter_map(|feature| feature.cost.as_deref()));
    let (said, unsaid) = costs.split_at(costs.len().min(COSTS_SAID));
    if !said.is_empty() {
        text += &format!(", so {}", said.join("; "));
    }
    if !unsaid.is_empty() {
        text += "; and more";
    }
    // The words may come from any server, and go to a terminal.
    printable(&text)
}

fn distinct<T: Copy + Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.filter(|&item| seen.insert(item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feature(name: &str, state: State, why: &str, cost: &str) -> Feature {
        Feature { name: name.into(), state, why: Some(why.into()), asked: false, cost: Some(cost.into()) }
    }

    #[test]
    fn losses_are_grouped_by_cause_and_say_each_cost_once() {
        let features = [
            feature("a", State::Off, "a LoRA", "slow"),
            feature("b", State::Off, "q8_0\x1b", "late"),
            feature("c", State::Unused, "a LoRA", "nothing"),
            feature("d", State::Off, "a LoRA", "slow"),
            feature("e", State::Off, "a LoRA", "big"),
        ];
        let expected =
            ["the fast paths a, d and e are off (a LoRA), so slow; big", "the fast path b is off (q8_0 ), so late"];
        assert_eq!(losses(&features), expected);
    }
}
