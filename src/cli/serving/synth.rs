use super::emit;
use crate::model::synth::{self, Drafter, Format, Recipe, Release, Size};
use anyhow::{Result, ensure};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The model whose geometry to copy; tiny is about 25 MB and runs on any CPU
    #[arg(long, ignore_case = true)]
    size: Size,
    /// The weight type; q2_0 is not rotated, so any llama.cpp runs it, and q2_0-folded is like the published Q2_0 files
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, default_value = "ptq1_0")]
    format: Format,
    /// The release whose tensor types and metadata to copy; 2.5 has its MTP block inside target.gguf
    #[arg(long = "bonsai", value_name = "RELEASE", default_value = "2")]
    release: Release,
    /// The kind of drafter.gguf; dflash2 runs only on the current tree
    #[arg(long, value_name = "KIND", ignore_case = true, default_value = "mtp")]
    drafter: Drafter,
    /// The directory for target.gguf and drafter.gguf
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// One seed gives the same logical model in every folded type
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How strongly the layers disturb the planted language, 0 to 4; more gain, fewer accepted drafts
    #[arg(long, value_name = "GAIN", default_value_t = synth::DEFAULT_OUTPUT_GAIN)]
    output_gain: f32,
    /// A further gain for attention alone, 0 to 8; at 4 it disturbs the language about as much as the other layers
    #[arg(long, value_name = "GAIN", default_value_t = 1.0)]
    attention_gain: f32,
    /// The most words that the planted language uses
    #[arg(long, value_name = "N", default_value_t = synth::DEFAULT_WORDS)]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(synth::FEWEST_WORDS)..))]
    words: u32,
    /// A vocabulary in tiktoken's format, such as the real model's, in place of the made-up one
    #[arg(long, value_name = "FILE")]
    vocabulary: Option<PathBuf>,
    /// Also put an MTP block into target.gguf, as the 9b always has
    #[arg(long)]
    mtp_inside: bool,
    /// Write sparse files with no weights, enough for inspect and plan
    #[arg(long)]
    headers_only: bool,
}

pub fn run(args: Args) -> Result<()> {
    let Args {
        size, format, release, drafter, seed, words, output_gain, attention_gain, mtp_inside, headers_only, ..
    } = args;
    ensure!((0.0..=4.0).contains(&output_gain), "--output-gain must be between 0 and 4");
    ensure!((0.0..=8.0).contains(&attention_gain), "--attention-gain must be between 0 and 8");
    let recipe =
        Recipe { size, format, release, drafter, seed, words, output_gain, attention_gain, mtp_inside, headers_only };
    synth::write(&recipe, args.vocabulary.as_deref(), &args.out)?
        .iter()
        .try_for_each(|path| emit(&path.to_string_lossy()))
}
