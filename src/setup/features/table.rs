//! The engine's table of features and obstacles, read from its source.

use std::collections::HashMap;
use std::sync::LazyLock;

const SOURCE: &str = include_str!("../../../patches/engine/ambient/core/features.inc");
pub(super) static TABLE: LazyLock<Table> = LazyLock::new(Table::read);

/// A bit for each feature, in the table's order.
pub(super) type Set = u64;

#[derive(Default)]
pub(super) struct Table {
    pub features: Vec<FeatureEntry>,
    pub obstacles: Vec<ObstacleEntry>,
    /// By the identifier of a feature or a group.
    pub sets: HashMap<&'static str, Set>,
}

pub(super) struct FeatureEntry {
    pub name: &'static str,
    pub bit: Set,
    pub needs: Set,
    pub cost: &'static str,
}

pub(super) struct ObstacleEntry {
    pub identifier: &'static str,
    /// `idles`, `stops` or `limits`.
    pub effect: &'static str,
    pub features: Set,
    pub why: &'static str,
}

impl Table {
    fn read() -> Self {
        let mut table = Self { sets: [("nothing", 0)].into(), ..Self::default() };
        let calls = SOURCE.match_indices("\nAMBIENT_").map(|(at, prefix)| &SOURCE[at + prefix.len()..]);
        for (call, _) in calls.filter_map(|rest| rest.split_once(")\n")) {
            let quoted: Vec<_> = call.split('"').skip(1).step_by(2).collect();
            let bare = call.split('"').step_by(2).flat_map(|text| text.split(['(', ',', '|', ' ', '\n']));
            let words: Vec<_> = bare.filter(|word| !word.is_empty()).collect();
            let union = |names: &[&str]| names.iter().fold(0, |set, name| set | table.sets[name]);
            match (&words[..], &quoted[..]) {
                (&["FEATURE", identifier, ref needs @ ..], &[name, _, cost]) => {
                    let bit = 1 << table.features.len();
                    table.features.push(FeatureEntry { name, bit, needs: union(needs), cost });
                    table.sets.insert(identifier, bit);
                }
                (&["GROUP", identifier, ref members @ ..], []) => _ = table.sets.insert(identifier, union(members)),
                (&["OBSTACLE", identifier, effect, ref struck @ ..], &[why]) => {
                    table.obstacles.push(ObstacleEntry { identifier, effect, features: union(struck), why });
                }
                _ => unreachable!("features.inc has an entry of no known form: {call}"),
            }
        }
        table
    }

    /// One pass is enough, because a feature is listed after those that it needs.
    pub fn with_dependents(&self, features: Set) -> Set {
        self.features.iter().fold(features, |set, entry| if entry.needs & set == 0 { set } else { set | entry.bit })
    }
}

/// Each feature's name, and what its loss costs.
pub fn table() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLE.features.iter().map(|entry| (entry.name, entry.cost))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_read() {
        let count = |start| SOURCE.lines().filter(|line| line.starts_with(start)).count();
        assert_eq!((table().count(), TABLE.obstacles.len()), (count("AMBIENT_FEATURE("), count("AMBIENT_OBSTACLE(")));
        assert!(table().any(|(name, cost)| name == "fuse-norm" && cost.starts_with("decoding")));
    }

    #[test]
    fn the_drafters_features_are_those_that_need_its_graph() {
        assert_eq!(TABLE.with_dependents(TABLE.sets["draft_graph"]), TABLE.sets["drafter"]);
    }
}
