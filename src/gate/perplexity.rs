//! llama-perplexity on our own text.
//!
//! The figures come from the logits that it saves. What it prints will not do: a stock build may end, with status 0,
//! before its logging thread has written them.

use super::logits::Logits;
use crate::files;
use crate::judge::text;
use crate::launch::Prepared;
use anyhow::{Result, anyhow};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const SHORTEST_CHUNK: u64 = 128;
const LONGEST_CHUNK: u64 = 512;
/// The names of the two files of logits.
const KEPT: &str = "kept";
const LATEST: &str = "latest";

pub struct Perplexity {
    dir: PathBuf,
    chunk_tokens: u64,
}

/// A program and a way to run it.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub build: &'a Prepared,
    /// A value for `AMBIENT_DISABLE`; `None` leaves the user's.
    pub disable: Option<&'a str>,
    pub on_cpu: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Distance {
    /// The mean Kullback-Leibler divergence, in nats a token.
    pub divergence: f64,
    pub perplexity: f64,
}

impl Perplexity {
    /// Takes over `dir`, which gets hundreds of megabytes of logits, until dropped.
    pub fn new(dir: &Path, size: u64) -> Result<Self> {
        files::remove_tree(dir)?;
        files::write_atomically(&dir.join("text"), text::sample().as_bytes())?;
        Ok(Self { dir: dir.to_owned(), chunk_tokens: (size / 16).clamp(SHORTEST_CHUNK, LONGEST_CHUNK) })
    }

    pub fn of(&self, runner: Runner) -> Result<f64> {
        self.run(runner, self.chunk_tokens, LATEST)?.perplexity()
    }

    /// As [`Self::of`], and keeps the logits for [`Self::distance`].
    pub fn record(&self, runner: Runner) -> Result<f64> {
        self.run(runner, self.chunk_tokens, KEPT)?.perplexity()
    }

    /// With `width` tokens a step; `None` takes a chunk at once.
    pub fn distance(&self, runner: Runner, width: Option<u64>) -> Result<Distance> {
        let perplexity = self.run(runner, width.unwrap_or(self.chunk_tokens), LATEST)?.perplexity()?;
        Ok(Distance { divergence: self.open(LATEST)?.divergence_from(self.open(KEPT)?)?, perplexity })
    }

    fn open(&self, name: &str) -> Result<Logits> {
        Logits::open(&self.dir.join(name))
    }

    fn run(&self, runner: Runner, width: u64, name: &str) -> Result<Logits> {
        let (setup, tokens, logits) = (&runner.build.setup, self.chunk_tokens, self.dir.join(name));
        // The second chunk reaches the Chinese.
        let chunks = if tokens == LONGEST_CHUNK { 2 } else { 1 };
        let placing = if runner.on_cpu { "0 --device none".to_owned() } else { setup.profile.gpu_layers.to_string() };
        let attention = &setup.profile.flash_attention;
        let options = format!("-c {tokens} -b {tokens} -ub {width} --chunks {chunks} -fa {attention} -ngl {placing}");
        let mut arguments: Vec<OsString> = options.split(' ').map(Into::into).collect();
        let paths =
            [("-m", &setup.models.target.path), ("-f", &self.dir.join("text")), ("--kl-divergence-base", &logits)];
        arguments.extend(paths.into_iter().flat_map(|(flag, path)| [flag.into(), path.into()]));

        // It exits with 0 after most failures, and an earlier run's file must not pass for this one's.
        files::remove_file(&logits)?;
        let last_words = runner.build.run_tool("llama-perplexity", &arguments, runner.disable)?;
        self.open(name).map_err(|error| anyhow!("llama-perplexity gave no result: {error}. It said: {last_words}"))
    }
}

impl Drop for Perplexity {
    fn drop(&mut self) {
        files::remove_tree(&self.dir).ok();
    }
}
