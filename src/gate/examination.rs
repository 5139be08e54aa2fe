//! One candidate's way through the checks: the cheapest first, and no further than the first part that fails.

use super::blame::{self, Blame};
use super::check::{Check, Outcome, first_failure};
use super::fitness::{self, Workload};
use super::numbers::Reference;
use super::perplexity::Perplexity;
use super::{Examined, answers, consistency};
use crate::bench::Contender;
use crate::home::Home;
use crate::judge::Scale;
use crate::launch::{Prepared, Request};
use crate::store::Backend;
use anyhow::Result;

pub struct Examination<'a> {
    pub home: &'a Home,
    pub request: &'a Request,
    pub candidate: &'a Prepared,
    pub stock: Option<Prepared>,
    pub twin: Option<Prepared>,
    pub workload: Workload,
}

impl Examination<'_> {
    /// The error is the machine's. A fault of the build is a failed check.
    pub fn run(&self, examined: &mut Examined) -> Result<()> {
        let perplexity = Perplexity::new(&self.home.root().join("gate-scratch"), self.workload.size)?;
        eprintln!("  Comparing logits with the reference");
        match Reference::record(&perplexity, self.candidate, self.stock.as_ref()) {
            Ok(reference) => self.against(&reference, examined),
            Err(error) => {
                examined.checks.push(Check::broken(&error));
                Ok(())
            }
        }
    }

    fn against(&self, reference: &Reference, examined: &mut Examined) -> Result<()> {
        let mut divergence = 0.0;
        let numbers = reference.compare(self.candidate, None).map(|numbers| {
            divergence = numbers.divergence;
            numbers.checks
        });
        if let Some(failed) = examined.add(numbers) {
            examined.blame =
                self.blame(reference, &failed, |list| Ok(reference.compare(self.candidate, Some(list))?.checks));
            return Ok(());
        }
        if examined.add(reference.compare_switched_off(self.candidate, self.twin.as_ref()).map(|it| vec![it])).is_some()
        {
            return Ok(());
        }

        eprintln!("  Comparing drafted and restored replies with plain ones");
        let serving = |request: &Request, server: &mut Contender| {
            let mut checks = consistency::check(self.home, request, server, self.workload.size, divergence)?;
            checks.push(answers::check(server)?);
            Ok(checks)
        };
        let mut server = Contender::local(self.home, self.request)?;
        if let Some(failed) = examined.add(serving(self.request, &mut server)) {
            server.stop();
            examined.blame = self.blame(reference, &failed, |list| {
                let request = self.request.clone().disabling(list);
                serving(&request, &mut Contender::local(self.home, &request)?)
            });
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
                examined.blame = self.blame(reference, &failed, |list| replay(&self.request.clone().disabling(list)));
            }
        }
        Ok(())
    }

    fn blame(&self, reference: &Reference, failed: &str, retry: impl Fn(&str) -> Result<Vec<Check>>) -> Option<Blame> {
        let manifest = &self.candidate.build()?.manifest;
        let already_off = self.candidate.setup.profile.variable("AMBIENT_DISABLE").unwrap_or_default();
        (manifest.engine.is_some() && manifest.backend != Backend::Vulkan).then(|| {
            blame::find(
                || reference.features(self.candidate),
                |list| {
                    eprintln!("  Trying \"{failed}\" again with AMBIENT_DISABLE={list}");
                    is_cured(failed, retry(format!("{list},{already_off}").trim_end_matches(',')))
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
