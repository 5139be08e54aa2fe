use super::emit;
use crate::model::synth::{self, Recipe};
use anyhow::{Result, ensure};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    recipe: Recipe,
    /// The directory for target.gguf and drafter.gguf
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A vocabulary in tiktoken's format, such as the real model's, in place of the made-up one
    #[arg(long, value_name = "FILE")]
    vocabulary: Option<PathBuf>,
}

pub fn run(Args { recipe, out, vocabulary }: Args) -> Result<()> {
    ensure!((0.0..=4.0).contains(&recipe.output_gain), "--output-gain must be between 0 and 4");
    ensure!((0.0..=8.0).contains(&recipe.attention_gain), "--attention-gain must be between 0 and 8");
    synth::write(&recipe, vocabulary.as_deref(), &out)?.iter().try_for_each(|path| emit(&path.to_string_lossy()))
}
