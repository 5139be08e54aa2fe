//! Whether a build computes the model: its logits against a reference's.

use super::check::{Check, Outcome};
use super::divergence::{Divergence, TIMES_OWN_NOISE};
use super::perplexity::{Perplexity, Runner};
use super::shapes::{Passage, Probe};
use crate::base::progress::say;
use crate::prove::bench::Identity;
use crate::serve::private::Prepared;
use anyhow::Result;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// Rounding activations to 8 bits stays well below this; a wrong layout gives whole nats.
pub const DIVERGENCE: f64 = 0.02;
const NEVER_NOISE: f64 = 0.25;
/// Two ways of computing round a cache's values to different levels, and so lose a little more or less by it.
const TIMES_REFERENCES_LOSS: f64 = 1.25;
const NEGLIGIBLE_LOSS: f64 = 0.002;
const PERPLEXITY_SHARE: f64 = 0.05;

/// Logits to hold a candidate against.
pub struct Reference<'a> {
    perplexity: &'a Perplexity,
    runner: Runner<'a>,
    /// Its perplexities.
    recorded: BTreeMap<Passage, f64>,
    /// How far it is from itself in other steps. That is slow to find, and so found only when needed.
    own_noise: RefCell<BTreeMap<Passage, Divergence>>,
    pub provenance: Check,
}

impl<'a> Reference<'a> {
    /// The stock build if there is one and it runs, and otherwise the candidate's own plainest path.
    pub fn record(perplexity: &'a Perplexity, candidate: &'a Prepared, stock: Option<&'a Prepared>) -> Result<Self> {
        let record = |runner, provenance| {
            let passages = perplexity.shapes.passages().into_iter();
            let recorded = passages.map(|it| Ok((it, perplexity.record(runner, it)?))).collect::<Result<_>>()?;
            Ok(Self { perplexity, runner, recorded, own_noise: RefCell::default(), provenance })
        };
        let mut why = "there is no stock prism build".to_owned();
        if let Some(stock) = stock.filter(|stock| stock.server() != candidate.server()) {
            let runner = Runner { build: stock, disable: Some("all"), on_cpu: false };
            match record(runner, Check::new("reference", Outcome::Pass, Identity::of(stock).name)) {
                Ok(reference) => return Ok(reference),
                Err(error) => why = format!("{} failed ({error:#})", Identity::of(stock).name),
            }
        }
        // With the engine off, these builds would be compared with themselves.
        let on_cpu = candidate.setup.build().is_some_and(|build| !build.has_kernels());
        let own = if on_cpu { "on the CPU" } else { "with AMBIENT_DISABLE=all" };
        let detail = format!("the same build {own}, since {why}. This is the weaker check: a fault in both would pass");
        let runner = Runner { build: candidate, disable: Some("all"), on_cpu };
        record(runner, Check::new("reference", Outcome::Warn, detail))
    }

    pub fn compare(&self, probe: &Probe, ours: Runner) -> Result<(Vec<Check>, Divergence)> {
        let found = self.perplexity.divergence(ours, probe)?;
        let perplexity = probe.is_prompt().then(|| self.perplexity.latest()).transpose()?;
        let Divergence { mean, worst, worst_part, .. } = found;
        let [mut limit, mut part_limit] = [DIVERGENCE; 2];
        if mean < NEVER_NOISE && worst < NEVER_NOISE && mean.max(worst) > DIVERGENCE {
            let own = self.own_noise(probe)?;
            [limit, part_limit] =
                [own.mean, own.worst].map(|own| (TIMES_OWN_NOISE * own).clamp(DIVERGENCE, NEVER_NOISE));
        }
        let detail = format!(
            "mean KL divergence {mean:.5}, and at worst {worst:.5} {worst_part}; \
            the limits are {limit:.3} and {part_limit:.3}"
        );
        let holds = mean <= limit && worst <= part_limit;
        let mut checks = vec![Check::that(&format!("divergence, {}", probe.name), holds, detail)];
        checks.extend(perplexity.map(|perplexity| {
            let recorded = self.recorded[&probe.passage];
            let change = perplexity / recorded - 1.0;
            let detail = format!("{perplexity:.4} against the reference's {recorded:.4}: {:+.2}%", 100.0 * change);
            Check::that("perplexity", change.abs() <= PERPLEXITY_SHARE * limit / DIVERGENCE, detail)
        }));
        Ok((checks, found))
    }

    /// Holds what was `found` for this probe against the shape that diverged least.
    pub fn compare_shapes(&self, probe: &Probe, found: Divergence, closest: &Divergence) -> Result<Vec<Check>> {
        let stands_out = |noise| found.stands_out_from(closest, noise);
        let holds = !stands_out(None) || !stands_out(Some(self.own_noise(probe)?));
        let [ours, theirs] = [&found, closest].map(|it| format!("{:.5}, and at worst {:.5}", it.mean, it.worst));
        let detail = format!("mean {ours}; in the closest shape {theirs}");
        Ok(vec![Check::that(&format!("shapes alike, {}", probe.name), holds, detail)])
    }

    /// What a quantised cache costs on these weights, which must not be more than it costs the reference.
    pub fn compare_cache_types(&self, probe: &Probe, ours: Runner) -> Result<Vec<Check>> {
        let (keys, values) = (&ours.build.setup.profile.cache_type_k, &ours.build.setup.profile.cache_type_v);
        if keys == "f16" && values == "f16" {
            return Ok(Vec::new());
        }
        let ours = self.perplexity.loss_by_cache(ours, probe)?;
        let theirs = self.perplexity.loss_by_cache(self.runner, probe)?;
        let detail = format!(
            "{keys} keys with {values} values diverge from f16 by a mean KL of {ours:.5}; in the reference, by {theirs:.5}"
        );
        Ok(vec![Check::that("cache type", ours <= TIMES_REFERENCES_LOSS * theirs + NEGLIGIBLE_LOSS, detail)])
    }

    fn own_noise(&self, probe: &Probe) -> Result<Divergence> {
        let (mut known, passage) = (self.own_noise.borrow_mut(), probe.passage);
        if let Some(&noise) = known.get(&passage) {
            return Ok(noise);
        }
        say!("  Measuring how far the reference is from itself");
        let noise = self.perplexity.divergence(self.runner, &Probe { steps: passage.narrow_steps(), ..*probe })?;
        Ok(*known.entry(passage).or_insert(noise))
    }

    /// With the engine off, nothing of ours may change a number. `twin` is the stock build of the same tree.
    pub fn compare_switched_off(&self, candidate: &Prepared, twin: Option<&Prepared>) -> Result<Check> {
        const NAME: &str = "engine off";
        let Some(twin) = twin else {
            return Ok(Check::skipped(NAME, "the store has no stock build of the same tree that reads this model"));
        };
        let measure = |build: &Prepared| match build.server() == self.runner.build.server() && !self.runner.on_cpu {
            true => Ok(self.recorded[&self.perplexity.shapes.short]),
            false => {
                self.perplexity.of(Runner { build, disable: Some("all"), on_cpu: false }, self.perplexity.shapes.short)
            }
        };
        let [ours, theirs] = [measure(candidate)?, measure(twin)?].map(|perplexity| format!("{perplexity:.4}"));
        let detail = format!("perplexity {ours}, and {theirs} from {}", Identity::of(twin).name);
        Ok(Check::that(NAME, ours == theirs, detail))
    }
}
