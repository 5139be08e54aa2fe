//! One candidate's way through the checks: the cheapest first, and no further than the first part that fails.

use super::answers::{self, Answers};
use super::blame::{self, Blame};
use super::check::{Check, Outcome, first_failure};
use super::coverage::Coverage;
use super::fitness::{self, Workload};
use super::numbers::Reference;
use super::perplexity::{Perplexity, Runner};
use super::shapes::{Reach, Shapes};
use super::{Examined, consistency, fast_paths};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::model::inspect;
use crate::prove::bench::{CPU_SIZE, Contender};
use crate::prove::workload::Scale;
use crate::serve::private::Prepared;
use crate::setup::Request;
use anyhow::Result;
use std::collections::BTreeMap;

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
    /// The error is the machine's; a fault of the build is a failed check.
    pub fn run(&self, examined: &mut Examined) -> Result<()> {
        let setup = &self.candidate.setup;
        let limit = self.asked_size.or(self.candidate.is_on_cpu().then_some(CPU_SIZE));
        let shapes = Shapes::new(Reach::of(&setup.profile), self.workload.size, limit);
        let (coverage, extent) = Coverage::of(setup)?.cut_to(shapes.reach);
        examined.coverage = Some(coverage);
        let vocabulary = inspect::vocabulary_size(setup.models.target.header()?).unwrap_or(0);
        let perplexity = Perplexity::new(&self.home.gate_scratch(), &shapes, vocabulary)?;
        say!("  Comparing logits with the reference");
        match Reference::record(&perplexity, &shapes, self.candidate, self.stock.as_ref()) {
            Ok(reference) => {
                examined.checks.extend([reference.provenance.clone(), extent]);
                self.against(&reference, &shapes, examined)?;
            }
            Err(error) => drop(examined.add(Err(error))),
        }
        Ok(())
    }

    fn against(&self, reference: &Reference, shapes: &Shapes, examined: &mut Examined) -> Result<()> {
        let as_it_is = Runner { build: self.candidate, disable: None, on_cpu: false };
        let (mut divergence, mut worst, mut worst_when_short) = (0.0, 0.0, 0.0);
        let mut means = BTreeMap::<_, Vec<_>>::new();
        for (index, probe) in shapes.probes.iter().enumerate() {
            // The first two probes take the widest and the narrowest steps, which round differently.
            // A fault at depth is in the first probe too, which must not make it look usual.
            let is_short = probe.passage == shapes.short;
            let usual = (index >= 2).then_some(if is_short { worst } else { worst_when_short });
            let checks = reference.compare(probe, as_it_is, usual).map(|(checks, found)| {
                (divergence, worst) = (found.mean.max(divergence), found.worst.max(worst));
                means.entry(probe.passage).or_default().push((found.mean, probe));
                if is_short {
                    worst_when_short = found.worst.max(worst_when_short);
                }
                checks
            });
            if let Some(failed) = examined.add(checks) {
                examined.blame = self.blame_tool(&failed, |runner| Ok(reference.compare(probe, runner, usual)?.0));
                return Ok(());
            }
        }
        for mut means in means.into_values() {
            means.sort_by(|a, b| a.0.total_cmp(&b.0));
            let ((closest, _), (furthest, probe)) = (means[0], means[means.len() - 1]);
            if let Some(failed) = examined.add(reference.compare_shapes(probe, furthest, closest)) {
                let mean = |runner: Runner| anyhow::Ok(reference.compare(probe, runner, None)?.1.mean);
                examined.blame =
                    self.blame_tool(&failed, |runner| reference.compare_shapes(probe, mean(runner)?, closest));
                return Ok(());
            }
        }
        let cache_types = |runner: Runner| reference.compare_cache_types(&shapes.probes[0], runner);
        if let Some(failed) = examined.add(cache_types(as_it_is)) {
            examined.blame = self.blame_tool(&failed, cache_types);
            return Ok(());
        }
        if examined.add(reference.compare_switched_off(self.candidate, self.twin.as_ref()).map(|it| vec![it])).is_some()
        {
            return Ok(());
        }

        if let Some(failed) = examined.add(self.known_answers(self.request)) {
            examined.blame = self.blame_server(&failed, |request| self.known_answers(request));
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
                let retry = |request: &Request| serving(request, &mut Contender::local(self.home, request)?);
                examined.blame = self.blame_server(&failed, retry);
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

        let fitness = server.serve(|endpoint| fitness::check(endpoint, self.workload)).map(|(checks, replays)| {
            examined.replays = replays;
            checks
        });
        server.stop();
        if let Some(failed) = examined.add(fitness).filter(|name| !name.starts_with("deadline")) {
            // Without its kernels the model is slow, so the search is made only if a short replay shows the fault.
            let short = Workload { size: self.workload.size.min(4 * Scale::SMALLEST), turns: 3, ..self.workload };
            let replay = |request: &Request| {
                Contender::local(self.home, request)?.serve(|endpoint| Ok(fitness::check(endpoint, short)?.0))
            };
            if !is_cured(&failed, replay(self.request)) {
                examined.blame = self.blame_server(&failed, replay);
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

    fn blame_server(&self, failed: &str, retry: impl Fn(&Request) -> Result<Vec<Check>>) -> Option<Blame> {
        self.blame(failed, |list| retry(&blame::without(self.request, &self.candidate.setup, list)))
    }

    fn blame_tool(&self, failed: &str, retry: impl Fn(Runner) -> Result<Vec<Check>>) -> Option<Blame> {
        self.blame(failed, |list| {
            let list = blame::also_disabling(&self.candidate.setup, list);
            retry(Runner { build: self.candidate, disable: Some(&list), on_cpu: false })
        })
    }

    fn blame(&self, failed: &str, retry: impl Fn(&str) -> Result<Vec<Check>>) -> Option<Blame> {
        let passes_without = |list: &str| {
            say!("  Trying \"{failed}\" again with AMBIENT_DISABLE={list}");
            is_cured(failed, retry(list))
        };
        blame::has_features(self.candidate.setup.build()?).then(|| blame::find(passes_without))
    }
}

fn is_cured(failed: &str, retried: Result<Vec<Check>>) -> bool {
    retried.is_ok_and(|checks| match checks.iter().find(|check| check.name == failed) {
        Some(check) => check.outcome != Outcome::Fail,
        None => first_failure(&checks).is_none(),
    })
}
