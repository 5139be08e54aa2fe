//! llama-perplexity on our own text.
//!
//! The figures come from the logits that it saves. What it prints will not do: a stock build may end, with status 0,
//! before its logging thread has written them.

use super::arguments;
use super::divergence::Divergence;
use super::logits::{self, Logits};
use super::shapes::{Passage, Probe, Shapes, Steps};
use crate::base::belongings::{self, GATE_FILES};
use crate::base::files;
use crate::prove::workload::text;
use crate::serve::private::Prepared;
use anyhow::{Result, anyhow};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The name of the file of logits that each run replaces.
const LATEST: &str = "latest";

const UNQUANTISED: &str = "f16";

pub struct Perplexity {
    dir: PathBuf,
    pub shapes: Shapes,
}

/// A program and a way to run it.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub build: &'a Prepared,
    /// A value for `AMBIENT_DISABLE`; `None` leaves the user's.
    pub disable: Option<&'a str>,
    pub on_cpu: bool,
}

impl Perplexity {
    /// Takes over `dir`, which gets up to three gigabytes of logits, until dropped.
    pub fn new(dir: &Path, shapes: Shapes, vocabulary: u64) -> Result<Self> {
        belongings::clear(dir, GATE_FILES)?;
        let scratch = Self { dir: dir.to_owned(), shapes };
        files::write_atomically(&dir.join("text"), text::sample().as_bytes())?;
        // A full disk would otherwise be held against the build.
        let rows: Vec<_> = scratch.shapes.passages().into_iter().map(Passage::scored_tokens).collect();
        let rows = rows.iter().sum::<u64>() + 2 * rows.iter().max().unwrap_or(&0);
        files::require_space(dir, rows * logits::row_bytes(vocabulary as usize) as u64, "comparing logits")?;
        Ok(scratch)
    }

    pub fn of(&self, runner: Runner, passage: Passage) -> Result<f64> {
        self.run(runner, passage, passage.wide_steps(), LATEST)?.perplexity()
    }

    /// As [`Self::of`], and keeps the logits for [`Self::divergence`].
    pub fn record(&self, runner: Runner, passage: Passage) -> Result<f64> {
        self.run(runner, passage, passage.wide_steps(), &kept(passage))?.perplexity()
    }

    pub fn divergence(&self, runner: Runner, probe: &Probe) -> Result<Divergence> {
        let found = self.run(runner, probe.passage, probe.steps, LATEST)?;
        Ok(Divergence::of(&found.divergences_from(self.open(&kept(probe.passage))?)?, probe))
    }

    /// How far the profile's cache types take a runner from what it computes with an F16 cache.
    pub fn loss_by_cache(&self, runner: Runner, probe: &Probe) -> Result<f64> {
        let exact = self.run(runner, probe.passage, probe.steps, UNQUANTISED)?;
        let found = self.run(runner, probe.passage, probe.steps, LATEST)?;
        Ok(Divergence::of(&found.divergences_from(exact)?, probe).mean)
    }

    /// The perplexity of the last run that was not recorded.
    pub fn latest(&self) -> Result<f64> {
        self.open(LATEST)?.perplexity()
    }

    fn open(&self, name: &str) -> Result<Logits> {
        Logits::open(&self.dir.join(name))
    }

    fn run(&self, runner: Runner, passage: Passage, steps: Steps, name: &str) -> Result<Logits> {
        let (setup, logits) = (&runner.build.setup, self.dir.join(name));
        let (Passage { chunk, chunks }, Steps { batch, width }) = (passage, steps);
        let placing = if runner.on_cpu { "--n-gpu-layers 0 --device none" } else { "" };
        let cache = if name == UNQUANTISED { "-ctk f16 -ctv f16" } else { "" };
        let options = format!("-c {chunk} -b {batch} -ub {width} --chunks {chunks} {placing} {cache}");
        let mut arguments: Vec<OsString> = arguments::for_perplexity(setup)?.into_iter().map(Into::into).collect();
        arguments.extend(options.split_whitespace().map(Into::into));
        let paths =
            [("-m", &setup.models.target.path), ("-f", &self.dir.join("text")), ("--kl-divergence-base", &logits)];
        arguments.extend(paths.into_iter().flat_map(|(flag, path)| [flag.into(), path.into()]));

        // It exits with 0 after most failures, and an earlier run's file must not pass for this one's.
        files::remove_file(&logits)?;
        let last_words = runner.build.run_tool("llama-perplexity", &arguments, runner.disable)?;
        self.open(name).map_err(|error| anyhow!("llama-perplexity gave no result: {error}. It said: {last_words}"))
    }
}

fn kept(passage: Passage) -> String {
    format!("reference-{}", passage.chunk)
}

impl Drop for Perplexity {
    fn drop(&mut self) {
        belongings::clear(&self.dir, GATE_FILES).ok();
    }
}
