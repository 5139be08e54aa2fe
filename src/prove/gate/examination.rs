//! One candidate's way through the checks: the cheapest first, and no further than the first part that fails.

use super::answers::{self, Answers};
use super::blame::{self, Blame};
use super::check::{Check, Outcome, first_failure};
use super::coverage::Coverage;
use super::fitness::{self, Workload};
use super::numbers::Reference;
use super::perplexity::Perplexity;
use super::shapes::{Reach, Shapes};
use super::{Examined, consistency, fast_paths};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::model::inspect;
use crate::prove::bench::{CPU_SIZE, Contender};
use crate::prove::workload::{Endpoint, Scale};
use crate::serve::private::Prepared;
use crate::setup::Request;
use crate::setup::features::State;
use anyhow::Result;

pub struct Examination<'a> {
    pub home: &'a Home,
    pub request: &'a Request,
    pub candidate: &'a Prepared,
    pub stock: Option<Prepared>,
    pub twin: Option<Prepared>,
    pub workload: Workload,
    /// The size that the user asked for.
    pub asked_size: Option<u64>,
}

impl Examination<'_> {
    /// Returns what a pass covers. The error is the machine's; a fault of the build is a failed check.
    pub fn run(&self, examined: &mut Examined) -> Result<Coverage> {
        let setup = &self.candidate.setup;
        let limit = self.asked_size.or(self.candidate.is_on_cpu().then_some(CPU_SIZE));
        let shapes = Shapes::new(Reach::of(&setup.profile), self.workload.size, limit);
        let (coverage, extent) = Coverage::of(setup)?.cut_to(shapes.reach);
        let vocabulary = inspect::vocabulary_size(setup.models.target.header()?).unwrap_or(0);
        let perplexity = Perplexity::new(&self.home.gate_scratch(), &shapes, vocabulary)?;
        say!("  Comparing logits with the reference");
        match Reference::record(&perplexity, &shapes, self.candidate, self.stock.as_ref()) {
            Ok(reference) => {
                examined.checks.extend([reference.provenance.clone(), extent]);
                self.against(&reference, &shapes, examined)?;
            }
            Err(error) => examined.checks.push(Check::broken(&error)),
        }
        Ok(coverage)
    }

    fn against(&self, reference: &Reference, shapes: &Shapes, examined: &mut Examined) -> Result<()> {
        let (mut divergence, mut worst, mut worst_when_short) = (0.0, 0.0, 0.0);
        for (index, probe) in shapes.probes.iter().enumerate() {
            // The first two probes take the widest and the narrowest steps, which round differently.
            // A fault at depth is in the first probe too, which must not make it look usual.
            let is_short = probe.passage == shapes.short;
            let usual = (index >= 2).then_some(if is_short { worst } else { worst_when_short });
            let numbers = reference.compare(probe, self.candidate, None, usual).map(|numbers| {
                (divergence, worst) = (numbers.divergence.max(divergence), numbers.worst.max(worst));
                if is_short {
                    worst_when_short = numbers.worst.max(worst_when_short);
                }
                numbers.checks
            });
            if let Some(failed) = examined.add(numbers) {
                let retry = |list: &str| {
                    Ok(reference.compare(probe, self.candidate, Some(&self.also_disabling(list)), usual)?.checks)
                };
                examined.blame = self.blame(reference, &failed, retry);
                return Ok(());
            }
        }
        let cache_types = |list: Option<&str>| reference.compare_cache_types(&shapes.probes[0], self.candidate, list);
        if let Some(failed) = examined.add(cache_types(None)) {
            examined.blame = self.blame(reference, &failed, |list| cache_types(Some(&self.also_disabling(list))));
            return Ok(());
        }
        if examined.add(reference.compare_switched_off(self.candidate, self.twin.as_ref()).map(|it| vec![it])).is_some()
        {
            return Ok(());
        }

        if let Some(failed) = examined.add(self.known_answers(self.request)) {
            examined.blame = self.blame(reference, &failed, |list| self.known_answers(&self.without(list)));
            return Ok(());
        }

        say!("  Comparing drafted and restored replies with plain ones");
        let serving = |request: &Request, server: &mut Contender| {
            consistency::check(self.home, request, server, self.workload.size, divergence)
        };
        let mut server = Contender::local(self.home, self.request)?;
        if let Some(failed) = examined.add(serving(self.request, &mut server)) {
            server.stop();
            // Switching a feature off withdraws the promise of equal bits, which would pass for a cure.
            if !consistency::EXACT.contains(&failed.as_str()) {
                examined.blame = self.blame(reference, &failed, |list| {
                    let request = self.without(list);
                    serving(&request, &mut Contender::local(self.home, &request)?)
                });
            }
            return Ok(());
        }
        let paths = server.serve(|endpoint| {
            examined.identity.note_occupancy(endpoint);
            Ok(vec![fast_paths::check(endpoint, Some(&self.candidate.setup))])
        });
        if examined.add(paths).is_some() {
            return Ok(());
        }

        let fitness = server.serve(|endpoint| fitness::check(endpoint, self.workload)).map(|fitness| {
            examined.replays = fitness.replays;
            fitness.checks
        });
        server.stop();
        if let Some(failed) = examined.add(fitness).filter(|name| !name.starts_with("deadline")) {
            // Without its kernels the model is slow, so the search is made only if a short replay shows the fault.
            let short = Workload { size: self.workload.size.min(4 * Scale::SMALLEST), turns: 3, ..self.workload };
            let replay = |request: &Request| {
                Contender::local(self.home, request)?.serve(|endpoint| Ok(fitness::check(endpoint, short)?.checks))
            };
            if !is_cured(&failed, replay(self.request)) {
                examined.blame = self.blame(reference, &failed, |list| replay(&self.without(list)));
            }
        }
        Ok(())
    }

    fn known_answers(&self, request: &Request) -> Result<Vec<Check>> {
        Ok(vec![match Answers::published(&self.candidate.setup.models.target) {
            Some(answers) => answers.check(self.home, request)?,
            None => {
                Check::skipped(answers::NAME, format!("they are asked only of files named {}...", answers::PUBLISHED))
            }
        }])
    }

    fn without(&self, features: &str) -> Request {
        blame::without(self.request, &self.candidate.setup, features)
    }

    fn also_disabling(&self, features: &str) -> String {
        blame::also_disabling(&self.candidate.setup, features)
    }

    /// Those that have something to do. One that is off for some weights may still run for others.
    fn reported_features(&self) -> Option<Vec<String>> {
        let report = Contender::local(self.home, self.request).ok()?.serve(Endpoint::report).ok()??;
        let suspects = report.features.into_iter().filter(|it| it.state != State::Unused && !it.asked);
        Some(suspects.map(|feature| feature.name).collect())
    }

    fn blame(&self, reference: &Reference, failed: &str, retry: impl Fn(&str) -> Result<Vec<Check>>) -> Option<Blame> {
        blame::has_features(self.candidate.build()?).then(|| {
            blame::find(
                || self.reported_features().unwrap_or_else(|| reference.features(self.candidate)),
                |list| {
                    say!("  Trying \"{failed}\" again with AMBIENT_DISABLE={list}");
                    is_cured(failed, retry(list))
                },
            )
        })
    }
}

fn is_cured(failed: &str, retried: Result<Vec<Check>>) -> bool {
    retried.is_ok_and(|checks| match checks.iter().find(|check| check.name == failed) {
        Some(check) => check.outcome != Outcome::Fail,
        None => first_failure(&checks).is_none(),
    })
}
