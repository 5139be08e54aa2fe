//! llama-perplexity on our own text.

use crate::files;
use crate::judge::text;
use crate::launch::Prepared;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// llama-perplexity scores the second half of a chunk, and gives no divergence for under 100 tokens.
const SHORTEST_CHUNK: u64 = 208;
const LONGEST_CHUNK: u64 = 512;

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

    /// The perplexity, as printed.
    pub fn of(&self, runner: Runner) -> Result<String> {
        word_after(&self.run(runner, self.chunk_tokens, &[])?, &["Final", "estimate:", "PPL", "="])
    }

    /// As [`Self::of`], and keeps the logits for [`Self::distance`].
    pub fn record(&self, runner: Runner) -> Result<String> {
        let output = self.run(runner, self.chunk_tokens, &["--kl-divergence-base".into(), self.logits()])?;
        word_after(&output, &["Final", "estimate:", "PPL", "="])
    }

    /// With `width` tokens a step; `None` takes a chunk at once.
    pub fn distance(&self, runner: Runner, width: Option<u64>) -> Result<Distance> {
        let further = ["--kl-divergence-base".into(), self.logits(), "--kl-divergence".into()];
        let output = self.run(runner, width.unwrap_or(self.chunk_tokens), &further)?;
        let number = |label: &[&str]| anyhow::Ok(word_after(&output, label)?.parse::<f64>()?);
        Ok(Distance { divergence: number(&["Mean", "KLD:"])?, perplexity: number(&["Mean", "PPL(Q)", ":"])? })
    }

    fn logits(&self) -> OsString {
        self.dir.join("logits").into()
    }

    fn run(&self, runner: Runner, width: u64, further: &[OsString]) -> Result<String> {
        let (setup, tokens) = (&runner.build.setup, self.chunk_tokens);
        // The second chunk reaches the Chinese.
        let chunks = if tokens == LONGEST_CHUNK { 2 } else { 1 };
        let placing = if runner.on_cpu { "0 --device none".to_owned() } else { setup.profile.gpu_layers.to_string() };
        let attention = &setup.profile.flash_attention;
        let options = format!("-c {tokens} -b {tokens} -ub {width} --chunks {chunks} -fa {attention} -ngl {placing}");
        let mut arguments: Vec<OsString> = options.split(' ').map(Into::into).collect();
        arguments.extend([
            "-m".into(),
            setup.models.target.path.clone().into(),
            "-f".into(),
            self.dir.join("text").into(),
        ]);
        arguments.extend_from_slice(further);
        runner.build.run_tool("llama-perplexity", &arguments, runner.disable)
    }
}

impl Drop for Perplexity {
    fn drop(&mut self) {
        files::remove_tree(&self.dir).ok();
    }
}

/// llama-perplexity exits with 0 after most failures, so a missing figure is the only sign.
fn word_after(output: &str, label: &[&str]) -> Result<String> {
    let words: Vec<_> = output.split_whitespace().collect();
    let found = words.windows(label.len() + 1).find(|window| window.starts_with(label));
    let last_line = output.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no output");
    let found = found.with_context(|| format!("llama-perplexity printed no {:?}: {last_line}", label.join(" ")))?;
    Ok(found[label.len()].to_owned())
}
