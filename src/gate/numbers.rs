//! Whether a build computes the model: its logits against a reference's.

use super::check::{Check, Outcome};
use super::perplexity::{Distance, Perplexity, Runner};
use crate::bench::Identity;
use crate::launch::Prepared;
use crate::store::Backend;
use anyhow::Result;

/// Rounding activations to 8 bits stays well below this; a wrong layout gives whole nats.
const DIVERGENCE: f64 = 0.02;
/// A model that amplifies rounding may diverge this many times as far as the reference does from itself.
const TIMES_OWN_NOISE: f64 = 3.0;
const NEVER_NOISE: f64 = 0.25;
const PERPLEXITY_SHARE: f64 = 0.05;
/// Steps this narrow take the decoding kernels, and a whole chunk the prompt's.
const DECODING_WIDTH: u64 = 4;

/// Logits to hold a candidate against.
pub struct Reference<'a> {
    perplexity: &'a Perplexity,
    runner: Runner<'a>,
    /// Its perplexity.
    recorded: f64,
    provenance: Check,
}

pub struct Numbers {
    pub checks: Vec<Check>,
    /// The largest seen, which tells how far rounding moves this model.
    pub divergence: f64,
}

impl<'a> Reference<'a> {
    /// The stock build if there is one and it runs, and otherwise the candidate's own plainest path.
    pub fn record(perplexity: &'a Perplexity, candidate: &'a Prepared, stock: Option<&'a Prepared>) -> Result<Self> {
        let record =
            |runner, provenance| Ok(Self { perplexity, runner, recorded: perplexity.record(runner)?, provenance });
        let mut why = "there is no stock prism build".to_owned();
        if let Some(stock) = stock.filter(|stock| stock.server() != candidate.server()) {
            let runner = Runner { build: stock, disable: Some("all"), on_cpu: false };
            match record(runner, Check::new("reference", Outcome::Pass, Identity::of(stock).name)) {
                Ok(reference) => return Ok(reference),
                Err(error) => why = format!("{} failed ({error:#})", Identity::of(stock).name),
            }
        }
        // With the engine off, these builds would be compared with themselves.
        let manifest = candidate.build().map(|build| &build.manifest);
        let on_cpu = manifest.is_some_and(|manifest| manifest.backend == Backend::Vulkan || manifest.engine.is_none());
        let own = if on_cpu { "on the CPU" } else { "with AMBIENT_DISABLE=all" };
        let detail = format!("the same build {own}, since {why}. This is the weaker check: a fault in both would pass");
        record(
            Runner { build: candidate, disable: Some("all"), on_cpu },
            Check::new("reference", Outcome::Warn, detail),
        )
    }

    pub fn compare(&self, candidate: &Prepared, disable: Option<&str>) -> Result<Numbers> {
        let runner = Runner { build: candidate, disable, on_cpu: false };
        let wide = self.perplexity.distance(runner, None)?;
        let narrow = self.perplexity.distance(runner, Some(DECODING_WIDTH))?;
        let divergence = wide.divergence.max(narrow.divergence);
        let mut limit = DIVERGENCE;
        if (DIVERGENCE..NEVER_NOISE).contains(&divergence) {
            let own_noise = self.perplexity.distance(self.runner, Some(DECODING_WIDTH))?.divergence;
            limit = (TIMES_OWN_NOISE * own_noise).clamp(DIVERGENCE, NEVER_NOISE);
        }
        let check = |name, Distance { divergence, .. }| {
            let detail = format!("mean KL divergence {divergence:.5} from the reference; the limit is {limit:.3}");
            Check::that(name, divergence <= limit, detail)
        };
        let change = wide.perplexity / self.recorded - 1.0;
        let detail =
            format!("{:.4} against the reference's {:.4}: {:+.2}%", wide.perplexity, self.recorded, 100.0 * change);
        let checks = vec![
            self.provenance.clone(),
            check("divergence, prompt", wide),
            check("divergence, decoding", narrow),
            Check::that("perplexity", change.abs() <= PERPLEXITY_SHARE * limit / DIVERGENCE, detail),
        ];
        Ok(Numbers { checks, divergence })
    }

    /// With the engine off, nothing of ours may change a number. `twin` is the stock build of the same tree.
    pub fn compare_switched_off(&self, candidate: &Prepared, twin: Option<&Prepared>) -> Result<Check> {
        const NAME: &str = "engine off";
        let Some(twin) = twin else {
            return Ok(Check::skipped(NAME, "the store has no stock build of the same tree that reads this model"));
        };
        let measure = |build: &Prepared| match build.server() == self.runner.build.server() && !self.runner.on_cpu {
            true => Ok(self.recorded),
            false => self.perplexity.of(Runner { build, disable: Some("all"), on_cpu: false }),
        };
        let [ours, theirs] = [measure(candidate)?, measure(twin)?].map(|perplexity| format!("{perplexity:.4}"));
        Ok(Check::that(
            NAME,
            ours == theirs,
            format!("perplexity {ours}, and {theirs} from {}", Identity::of(twin).name),
        ))
    }

    /// The names that `AMBIENT_DISABLE` takes. A build lists its own when it is given an unknown one.
    pub fn features(&self, candidate: &Prepared) -> Vec<String> {
        let refusal = self.perplexity.of(Runner { build: candidate, disable: Some("?"), on_cpu: false }).err();
        let refusal = refusal.map(|error| error.to_string()).unwrap_or_default();
        let list = refusal.split_once("or some of").map_or("", |(_, list)| list);
        let is_name = |word: &&str| word.chars().all(|letter| letter.is_ascii_lowercase() || letter == '-');
        list.split_whitespace().take_while(is_name).map(str::to_owned).collect()
    }
}
