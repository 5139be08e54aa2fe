//! What would make a profile fit, and what each change costs.

use super::CONTEXT_STEP;
use crate::setup::profile::{AMBIENT_CONTEXT, Profile};

/// An ordinary turn uses three: the one that it restores, the next turn's, and one for a repeat.
const LEAST_POOL: u64 = 3;
/// From the most exact to the smallest.
const CACHE_TYPES: [[&str; 2]; 3] = [["q8_0", "q8_0"], ["q8_0", "q4_0"], ["q4_0", "q4_0"]];

/// New values for some profile keys.
#[derive(Clone, Debug)]
pub struct Remedy {
    pub settings: Vec<(&'static str, String)>,
    pub wording: String,
    pub cost: &'static str,
}

/// Tells whether a profile fits.
pub struct Search<F> {
    pub fits: F,
    /// Whether the server's own attention reads quantised caches, unlike pairs too.
    pub reads_quantised: bool,
}

impl Remedy {
    pub(super) fn of(key: &'static str, value: impl std::fmt::Debug, cost: &'static str) -> Self {
        let wording = format!("{key} = {value:?}");
        Self { settings: vec![(key, format!("{value:?}").replace('"', ""))], wording, cost }
    }

    fn pool(count: u64) -> Self {
        let cost = match count {
            LEAST_POOL.. => "no accuracy; a room that has been quiet starts a few ms later",
            _ => "no accuracy; every turn waits for copies to the host",
        };
        Self::of("device_checkpoints", count, cost)
    }

    fn context(tokens: u64) -> Self {
        Self::of("context", tokens, "no speed or accuracy; longer prompts are refused")
    }

    fn cache([keys, values]: [&str; 2], reads_quantised: bool) -> Self {
        let cost = match (reads_quantised, keys, values) {
            (false, ..) => "slower decoding, since this server's own attention needs f16; and some accuracy",
            (_, _, "q8_0") => "up to a tenth of the speed in long contexts, and hardly any accuracy",
            (_, "q8_0", _) => {
                "up to a tenth of the speed in long contexts, and a little accuracy, which `gate` measures"
            }
            _ => "up to a tenth of the speed in long contexts, and the most accuracy, which `gate` measures",
        };
        let wording = match keys == values {
            true => format!("cache_type_k and cache_type_v = {keys:?}"),
            false => format!("cache_type_k = {keys:?} with cache_type_v = {values:?}"),
        };
        Self { settings: vec![("cache_type_k", keys.into()), ("cache_type_v", values.into())], wording, cost }
    }
}

fn with_cache(profile: &Profile, [keys, values]: [&str; 2]) -> Profile {
    Profile { cache_type_k: keys.into(), cache_type_v: values.into(), ..profile.clone() }
}

/// The largest value from `low` to `high` that fits, given that smaller ones fit too.
fn largest(low: u64, high: u64, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let values: Vec<u64> = (low..=high).collect();
    values[..values.partition_point(|&value| fits(value))].last().copied()
}

impl<F: Fn(&Profile) -> bool> Search<F> {
    fn cache_types<'a>(&self) -> impl Iterator<Item = [&'a str; 2]> {
        CACHE_TYPES.into_iter().filter(|[keys, values]| self.reads_quantised || keys == values)
    }

    fn largest_pool(&self, profile: &Profile, least: u64) -> Option<u64> {
        let with = |device_checkpoints| Profile { device_checkpoints, ..profile.clone() };
        largest(least.min(profile.device_checkpoints), profile.device_checkpoints, |count| (self.fits)(&with(count)))
    }

    /// In tokens a slot.
    pub fn largest_context(&self, profile: &Profile, least: u64, most: u64) -> Option<u64> {
        let with = |steps| Profile { context: Some(steps * CONTEXT_STEP), total_context: None, ..profile.clone() };
        let steps = largest(least.div_ceil(CONTEXT_STEP), most / CONTEXT_STEP, |steps| (self.fits)(&with(steps)));
        steps.map(|steps| steps * CONTEXT_STEP)
    }

    /// Changes that would each fit alone. The profile has a `context`.
    pub(super) fn single_changes(&self, profile: &Profile) -> Vec<Remedy> {
        let tokens = profile.context.unwrap_or_default();
        let slots = largest(1, profile.slots, |slots| (self.fits)(&Profile { slots, ..profile.clone() }));
        let cache = self.cache_types().find(|&types| (self.fits)(&with_cache(profile, types)));
        let changes = [
            self.largest_pool(profile, 0).map(Remedy::pool),
            slots.map(|slots| Remedy {
                wording: format!("slots = {slots} with context = {tokens}"),
                ..Remedy::of("slots", slots, "no accuracy; further requests wait their turn")
            }),
            cache.map(|types| Remedy::cache(types, self.reads_quantised)),
            self.largest_context(profile, 1, tokens).map(Remedy::context),
            (self.fits)(&Profile { mmproj_on_host: true, ..profile.clone() }).then(|| {
                Remedy::of("mmproj_on_host", true, "no accuracy; the processor encodes images, far more slowly")
            }),
        ];
        changes.into_iter().flatten().collect()
    }

    /// The least harmful changes that fit together, among the keys that `is_free`: the pool first, then the cache's
    /// type, and only then the context, down to what ambient needs.
    pub fn combined(&self, profile: &Profile, is_free: impl Fn(&str) -> bool) -> Option<Vec<Remedy>> {
        let tokens = profile.context_total() / profile.slots;
        let may_quantise = is_free("cache_type_k") && is_free("cache_type_v") && profile.flash_attention != "off";
        let own = [profile.cache_type_k.as_str(), profile.cache_type_v.as_str()];
        let smaller = self.cache_types().filter(|_| may_quantise);
        let place = CACHE_TYPES.iter().position(|&types| types == own);
        let smaller = smaller.filter(|types| CACHE_TYPES.iter().position(|it| it == types) > place);
        let caches: Vec<_> = std::iter::once(own).chain(smaller).collect();
        let [least_pool, no_pool] = [LEAST_POOL, 0]
            .map(|count| if is_free("device_checkpoints") { count } else { u64::MAX }.min(profile.device_checkpoints));
        let least_tokens =
            if is_free("context") && is_free("total_context") { AMBIENT_CONTEXT.min(tokens) } else { tokens };

        let smallest = caches[caches.len() - 1];
        let whole = caches.iter().map(|&types| (types, least_pool, tokens));
        let cut = [(smallest, least_pool, least_tokens), (smallest, no_pool, least_tokens)];
        whole.chain(cut).find_map(|(types, least_pool, least_tokens)| {
            let lean = Profile { device_checkpoints: least_pool, ..with_cache(profile, types) };
            let most = if least_pool < LEAST_POOL.min(profile.device_checkpoints) { least_tokens } else { tokens };
            let context = match least_tokens < tokens {
                true => Some(self.largest_context(&lean, least_tokens, most)?),
                false => None,
            };
            let sized = context.map_or(lean.clone(), |it| Profile { context: Some(it), total_context: None, ..lean });
            let pool =
                self.largest_pool(&Profile { device_checkpoints: profile.device_checkpoints, ..sized }, least_pool)?;
            let changes = [
                (pool < profile.device_checkpoints).then(|| Remedy::pool(pool)),
                (types != own).then(|| Remedy::cache(types, self.reads_quantised)),
                context.map(Remedy::context),
            ];
            Some(changes.into_iter().flatten().collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mib(profile: &Profile) -> u64 {
        let bits = |name: &str| [("f16", 32), ("q8_0", 17), ("q4_0", 9)].iter().find(|it| it.0 == name).unwrap().1;
        let kv = (bits(&profile.cache_type_k) + bits(&profile.cache_type_v)) * profile.context_total() / 1024;
        7000 + kv + 150 * profile.device_checkpoints
    }

    #[test]
    fn the_pool_goes_first_then_the_type_then_the_context_and_the_users_keys_never() {
        let mut seen = std::collections::BTreeSet::new();
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let asked = crate::setup::profile::load(["default", "agent"][random.usize(..2)]).unwrap();
            let (free, fixed) =
                (random.u64(7000..=mib(&asked)), ["", "", "context", "cache_type_v", "device_checkpoints"]);
            let (fits, fixed) = (|profile: &Profile| mib(profile) <= free, fixed[random.usize(..fixed.len())]);
            let found = Search { fits: &fits, reads_quantised: true }.combined(&asked, |key| key != fixed);
            let Some(found) = found else {
                assert!(!fixed.is_empty() || free < 7000 + 18 * 32, "seed {seed}");
                continue;
            };
            let mut chosen = asked.clone();
            for (key, value) in found.into_iter().flat_map(|remedy| remedy.settings) {
                assert_ne!(key, fixed, "seed {seed}");
                match key {
                    "context" => chosen.context = value.parse().ok(),
                    "cache_type_k" => chosen.cache_type_k = value,
                    "cache_type_v" => chosen.cache_type_v = value,
                    _ => chosen.device_checkpoints = value.parse().unwrap(),
                }
            }
            assert!(fits(&chosen) && chosen.context >= Some(AMBIENT_CONTEXT), "seed {seed}");
            if fixed.is_empty() {
                let is_f16_enough = fits(&Profile { device_checkpoints: LEAST_POOL, ..asked.clone() });
                assert_eq!(chosen.cache_type_k == "f16", is_f16_enough, "seed {seed}");
                assert!(chosen.context == asked.context || chosen.cache_type_k == "q4_0", "seed {seed}");
                assert!(
                    chosen.device_checkpoints >= LEAST_POOL || chosen.context == Some(AMBIENT_CONTEXT),
                    "seed {seed}"
                );
                seen.insert((chosen.cache_type_k, chosen.cache_type_v, chosen.context < asked.context));
            }
        }
        assert_eq!(seen.len(), 5, "every step of the way is taken: {seen:?}");
    }
}
