//! What the engine will report, derived from the table and from the obstacles that it is going to meet.

use super::feature::{Feature, State};
use super::table::{FeatureEntry, Set, TABLE};

/// Empty for a model whose header is not known.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    pub features: Vec<Feature>,
    /// Whether the model runs on the engine's graph rather than on upstream's.
    pub has_own_graph: bool,
    /// Whether the journal has room for copied drafts. It is made before the drafter, so also if none will come.
    pub journals_copies: bool,
}

/// Why some features are not on.
struct Cause {
    state: State,
    features: Set,
    why: &'static str,
}

impl Forecast {
    /// `disabled` is the value of `AMBIENT_DISABLE`. `met` are obstacles by their identifiers, and so are
    /// `met_by_model`, which a drafter's own context does not meet.
    pub fn new(has_engine: bool, disabled: &str, met: &[&str], met_by_model: &[&str]) -> Self {
        let words: Vec<_> = disabled.split(|letter: char| letter == ',' || letter.is_whitespace()).collect();
        let is_named = |name| words.contains(&name) || words.contains(&"all");
        let named = TABLE.features.iter().filter(|entry| is_named(entry.name)).map(|entry| entry.bit).sum();
        let mut causes = vec![
            Cause { state: State::Off, features: if has_engine { 0 } else { !0 }, why: "this server has no engine" },
            Cause { state: State::Off, features: TABLE.with_dependents(named), why: "AMBIENT_DISABLE" },
        ];
        for obstacle in &TABLE.obstacles {
            let struck = match &obstacle.identifier {
                name if met.contains(name) => obstacle.features,
                name if met_by_model.contains(name) => obstacle.features & !TABLE.sets["drafter"],
                _ => continue,
            };
            let state = if obstacle.effect == "idles" { State::Unused } else { State::Off };
            let features = if obstacle.effect == "stops" { TABLE.with_dependents(struck) } else { struck };
            causes.push(Cause { state, features, why: obstacle.why });
        }
        causes.sort_by_key(|cause| cause.state != State::Unused);
        let foresee = |entry: &FeatureEntry| {
            let cause = causes.iter().find(|cause| cause.features & entry.bit != 0);
            let state = cause.map_or(State::On, |cause| cause.state);
            Feature {
                name: entry.name.to_owned(),
                state,
                why: cause.map(|cause| cause.why.to_owned()),
                asked: state == State::Off && is_named(entry.name),
                cost: (state == State::Off).then(|| entry.cost.to_owned()),
            }
        };
        let spares = |features: Set| causes.iter().all(|cause| cause.features & features != features);
        Self {
            features: TABLE.features.iter().map(foresee).collect(),
            has_own_graph: spares(TABLE.sets["graph"]),
            journals_copies: spares(TABLE.sets["state"]) && !is_named("draft-copy"),
        }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.find(name).is_some_and(|feature| feature.state == State::On)
    }

    pub fn why_off(&self, name: &str) -> Option<&str> {
        self.find(name).filter(|feature| feature.state == State::Off)?.why.as_deref()
    }

    fn find(&self, name: &str) -> Option<&Feature> {
        debug_assert!(TABLE.features.iter().any(|entry| entry.name == name), "{name} is no feature");
        self.features.iter().find(|feature| feature.name == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn off(disabled: &str, met: &[&str], met_by_model: &[&str]) -> String {
        let features = Forecast::new(true, disabled, met, met_by_model).features;
        features.into_iter().filter(|it| it.state == State::Off).map(|it| it.name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_switch_or_a_stop_reaches_what_needs_the_feature_and_a_limit_does_not() {
        assert_eq!(off("fuse-gate", &[], &[]), "fuse-gate attention bundles");
        assert_eq!(off("", &["scaled_rope"], &[]), "attention bundles");
        assert_eq!(off("", &["gate_shape"], &[]), "fuse-gate");
        assert_eq!(off("api", &[], &[]), "api");
    }

    #[test]
    fn a_feature_with_nothing_to_do_is_not_off() {
        assert_eq!(off("draft-chain", &["no_drafter", "least_probability"], &[]), "");
    }

    #[test]
    fn a_drafter_loses_only_what_needs_the_models_graph() {
        let lost = off("", &[], &["spread_layers"]);
        assert!(lost.contains("draft-head") && !lost.contains("draft-graph"), "{lost}");
    }
}
