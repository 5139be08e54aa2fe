//! Which of the engine's features a failure belongs to.

use crate::setup::{Request, Setup, features};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize, derive_more::Display)]
#[serde(rename_all = "kebab-case", tag = "cause", content = "feature")]
pub enum Blame {
    #[display(
        "The engine's feature `{_0}` is at fault: that check passes without it. \
        To do without it, put AMBIENT_DISABLE = \"{_0}\" in the profile's `env` and gate again"
    )]
    Feature(String),
    #[display("That check passes with AMBIENT_DISABLE=all, but no single feature is at fault")]
    SeveralFeatures,
    #[display("It fails with the engine off too: suspect the files, the profile or the tree")]
    NotTheEngine,
}

/// The request of `setup` with these features off too. Only our draft graph can use an MTP block inside a folded file.
pub fn without(request: &Request, setup: &Setup, features: &str) -> Request {
    let (list, models) = (also_disabling(setup, features), &setup.models);
    let is_folded = models.target.inspection().is_some_and(|model| model.rotation.is_some());
    let needs_our_graph = is_folded && models.drafts_with_mtp() && models.drafter.is_none();
    let lacks_it = list.split([',', ' ']).any(|name| matches!(name, "all" | "draft-graph"));
    let request = request.clone().disabling(&list);
    if needs_our_graph && lacks_it { request.forcing("speculation", "none") } else { request }
}

/// The value of `AMBIENT_DISABLE` that has these features and the user's own.
pub fn also_disabling(setup: &Setup, features: &str) -> String {
    let already_off = setup.profile.variable("AMBIENT_DISABLE").unwrap_or_default();
    format!("{features},{already_off}").trim_end_matches(',').to_owned()
}

/// Halves the suspects, since each try loads the model. `passes_without` takes a value for `AMBIENT_DISABLE`.
/// A feature is listed after those that it needs, and goes off with them, so of several cures the last is named.
pub fn find(mut passes_without: impl FnMut(&str) -> bool) -> Blame {
    if !passes_without("all") {
        return Blame::NotTheEngine;
    }
    let features: Vec<_> = features::table().map(|(name, _)| name).collect();
    let (mut suspects, mut is_proven) = (&features[..], false);
    while suspects.len() > 1 {
        let (first, second) = suspects.split_at(suspects.len() / 2);
        is_proven = passes_without(&second.join(","));
        suspects = if is_proven { second } else { first };
    }
    match suspects {
        &[feature] if is_proven || passes_without(feature) => Blame::Feature(feature.to_owned()),
        _ => Blame::SeveralFeatures,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_fault_is_named_in_few_tries_and_two_are_never_pinned_on_one() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let features: Vec<_> = features::table().map(|(name, _)| name.to_owned()).collect();
            let count = random.usize(1..=2);
            let (faulty, mut tries) = (random.choose_multiple(&features, count), 0);
            let passes_without = |list: &str| {
                tries += 1;
                list == "all" || faulty.iter().all(|fault| list.split(',').any(|name| name == *fault))
            };
            let expected = if count == 1 { Blame::Feature(faulty[0].clone()) } else { Blame::SeveralFeatures };
            assert_eq!(find(passes_without), expected, "seed {seed}");
            assert!(tries <= 2 + features.len().next_power_of_two().ilog2());
        }
        assert_eq!(find(|_| false), Blame::NotTheEngine);
    }

    #[test]
    fn a_feature_is_named_rather_than_one_that_it_needs() {
        for cures in [["matvec", "fuse-gate", "attention"], ["draft-graph", "draft-chain", "draft-copy"]] {
            let passes_without = |list: &str| list == "all" || list.split(',').any(|name| cures.contains(&name));
            assert_eq!(find(passes_without), Blame::Feature(cures[2].to_owned()));
        }
    }

    #[test]
    fn the_api_is_never_off_while_another_feature_is_on_trial() {
        for (faulty, _) in features::table() {
            let passes_without = |list: &str| {
                assert!(list == "api" || !list.split(',').any(|name| name == "api"), "{list}");
                list == "all" || list.split(',').any(|name| name == faulty)
            };
            assert_eq!(find(passes_without), Blame::Feature(faulty.to_owned()));
        }
    }
}
