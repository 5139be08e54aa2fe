//! One candidate's way through the checks: the cheapest first, and no further than the first part that fails.

use super::answers::{self, Answers};
use super::blame::{self, Blame};
use super::check::{Check, Outcome, first_failure};
use super::coverage::Coverage;
use super::fitness::{self, Workload};
use super::numbers::Reference;
use super::perplexity::{Perplexity, Runner};
use super::shapes::{Reach, Shapes};
use super::{Examined, consistency, fast_paths, shaders};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::model::inspect;
use crate::prove::bench::{CPU_SIZE, Contender};
use crate::prove::workload::Scale;
use crate::serve::private::Prepared;
use crate::setup::Request;
use anyhow::{Context, Result};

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
    /// A failed check ends it with an error. Any other error is the machine's.
    pub fn run(&self, examined: &mut Examined) -> Result<()> {
        let setup = &self.candidate.setup;
        let limit = self.asked_size.or(self.candidate.is_on_cpu().then_some(CPU_SIZE));
        let shapes = Shapes::new(Reach::of(&setup.profile), self.workload.size, limit);
        let (coverage, extent) = Coverage::of(setup)?.cut_to(shapes.reach);
        examined.coverage = Some(coverage);
        if self.candidate.runs_our_shaders() {
            say!("  Comparing the shaders with the CPU functions");
            let compare = |disable: Option<&str>| Ok(vec![shaders::check(self.candidate, disable)]);
            examined.require(compare(None), |failed| self.blame_tool(failed, |runner| compare(runner.disable)))?;
        }
        let vocabulary = inspect::vocabulary_size(setup.models.target.header()?).unwrap_or(0);
        let perplexity = Perplexity::new(&self.home.gate_scratch(), shapes, vocabulary)?;
        say!("  Comparing logits with the reference");
        let reference = Reference::record(&perplexity, self.candidate, self.stock.as_ref());
        let reference = reference.inspect_err(|error| examined.add([Check::crashed(error)]))?;
        examined.add([reference.provenance.clone(), extent]);
        let divergence = self.logits(&reference, &perplexity.shapes, examined)?;
        self.server(divergence, examined)
    }

    /// Returns the highest mean divergence of any shape.
    fn logits(&self, reference: &Reference, shapes: &Shapes, examined: &mut Examined) -> Result<f64> {
        let as_it_is = Runner { build: self.candidate, disable: None, on_cpu: false };
        let mut measured = Vec::new();
        for probe in &shapes.probes {
            let checks = reference.compare(probe, as_it_is).inspect(|(_, found)| measured.push(*found));
            let retry = |runner: Runner| Ok(reference.compare(probe, runner)?.0);
            examined.require(checks.map(|(checks, _)| checks), |failed| self.blame_tool(failed, retry))?;
        }
        let closest = measured.iter().min_by(|a, b| a.mean.total_cmp(&b.mean)).context("there is no shape")?;
        for (probe, &found) in shapes.probes.iter().zip(&measured) {
            let retry = |runner: Runner| reference.compare_shapes(probe, reference.compare(probe, runner)?.1, closest);
            examined
                .require(reference.compare_shapes(probe, found, closest), |failed| self.blame_tool(failed, retry))?;
        }
        let cache_types = |runner: Runner| reference.compare_cache_types(&shapes.probes[0], runner);
        examined.require(cache_types(as_it_is), |failed| self.blame_tool(failed, cache_types))?;
        let switched_off = reference.compare_switched_off(self.candidate, self.twin.as_ref());
        examined.require(switched_off.map(|check| vec![check]), |_| None)?;
        Ok(measured.iter().map(|found| found.mean).fold(0.0, f64::max))
    }

    fn server(&self, divergence: f64, examined: &mut Examined) -> Result<()> {
        let answers = |request: &Request| self.known_answers(request);
        examined.require(answers(self.request), |failed| self.blame_server(failed, answers))?;

        say!("  Comparing drafted and restored replies with plain ones");
        let serving = |request: &Request, server: &mut Contender| {
            consistency::check(self.home, request, server, self.workload.size, divergence)
        };
        let start = |request: &Request| Contender::local(self.home, &consistency::drafting_freely(request));
        let mut server = start(self.request)?;
        examined.require(serving(self.request, &mut server), |failed| {
            server.stop();
            let retry = |request: &Request| serving(request, &mut start(request)?);
            // Switching a feature off withdraws the promise of equal bits, which would pass for a cure.
            if consistency::EXACT.contains(&failed) { None } else { self.blame_server(failed, retry) }
        })?;
        let paths = server.serve(|endpoint| {
            examined.identity.note_occupancy(endpoint);
            Ok(vec![fast_paths::check(endpoint, Some(&self.candidate.setup))])
        });
        examined.require(paths, |_| None)?;

        let fitness = server.serve(|endpoint| fitness::check(endpoint, self.workload, &mut examined.replays));
        server.stop();
        examined.require(fitness, |failed| {
            // Without its kernels the model is slow, so the search is made only if a short replay shows the fault.
            let short = Workload { size: self.workload.size.min(4 * Scale::SMALLEST), turns: 3, ..self.workload };
            let replay = |request: &Request| {
                Contender::local(self.home, request)?.serve(|endpoint| fitness::check(endpoint, short, &mut Vec::new()))
            };
            let shows = !failed.starts_with("deadline") && !is_cured(failed, replay(self.request));
            if shows { self.blame_server(failed, replay) } else { None }
        })
    }

    fn known_answers(&self, request: &Request) -> Result<Vec<Check>> {
        let Some(answers) = Answers::published(&self.candidate.setup.models.target) else {
            let why = format!("they are asked only of files named {}...", answers::PUBLISHED);
            return Ok(vec![Check::skipped(answers::NAME, why)]);
        };
        Ok(vec![answers.check(self.home, request)?])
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
        self.candidate.setup.build()?.has_kernels().then(|| blame::find(passes_without))
    }
}

fn is_cured(failed: &str, retried: Result<Vec<Check>>) -> bool {
    retried.is_ok_and(|checks| match checks.iter().find(|check| check.name == failed) {
        Some(check) => check.outcome != Outcome::Fail,
        None => first_failure(&checks).is_none(),
    })
}
