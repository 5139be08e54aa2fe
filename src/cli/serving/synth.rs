use super::emit;
use crate::model::synth::{self, Drafter, Format, Recipe, Release, Size, Variant};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The model whose geometry to copy; tiny is about 25 MB and runs on any CPU
    #[arg(long, ignore_case = true)]
    size: SizeName,
    /// The weight type; q2_0 is not rotated, so any llama.cpp runs it, and q2_0-folded is like the published Q2_0 files
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, default_value = "ptq1_0")]
    format: FormatName,
    /// The release whose tensor types and metadata to copy; 2.5 has its MTP block inside target.gguf
    #[arg(long, value_name = "RELEASE", default_value = "2")]
    bonsai: ReleaseName,
    /// The kind of drafter.gguf; dflash2 runs only on the current tree
    #[arg(long, value_name = "KIND", ignore_case = true, default_value = "mtp")]
    drafter: DrafterName,
    /// The directory for target.gguf and drafter.gguf
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// One seed gives the same logical model in every folded type
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How strongly the layers disturb the planted language, 0 to 4; more gain, fewer accepted drafts
    #[arg(long, value_name = "GAIN", default_value_t = synth::DEFAULT_OUTPUT_GAIN)]
    output_gain: f32,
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

#[derive(Clone, Copy, ValueEnum)]
enum SizeName {
    Tiny,
    #[value(name = "9b")]
    NineB,
    #[value(name = "27b")]
    TwentySevenB,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    #[value(name = "ptq1_0")]
    Ptq1_0,
    #[value(name = "pq2_0")]
    Pq2_0,
    #[value(name = "q2_0")]
    Q2_0,
    #[value(name = "q2_0-folded")]
    Q2_0Folded,
}

#[derive(Clone, Copy, ValueEnum)]
enum DrafterName {
    Mtp,
    Dflash,
    Dflash2,
}

#[derive(Clone, Copy, ValueEnum)]
enum ReleaseName {
    #[value(name = "2")]
    Two,
    #[value(name = "2.5")]
    TwoAndAHalf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!((0.0..=4.0).contains(&args.output_gain), "--output-gain must be between 0 and 4");
    let size = match args.size {
        SizeName::Tiny => Size::Tiny,
        SizeName::NineB => Size::NineB,
        SizeName::TwentySevenB => Size::TwentySevenB,
    };
    let format = match args.format {
        FormatName::Ptq1_0 => Format::Ptq1_0,
        FormatName::Pq2_0 => Format::Pq2_0,
        FormatName::Q2_0 | FormatName::Q2_0Folded => Format::Q2_0,
    };
    let release = match args.bonsai {
        ReleaseName::Two => Release::Two,
        ReleaseName::TwoAndAHalf => Release::TwoAndAHalf,
    };
    let drafter = match args.drafter {
        DrafterName::Mtp => Drafter::Mtp,
        DrafterName::Dflash => Drafter::Dflash,
        DrafterName::Dflash2 => Drafter::Dflash2,
    };
    let folds_q2_0 = matches!(args.format, FormatName::Q2_0Folded);
    let variant = Variant { release, words: args.words, folds_q2_0, drafter };
    let usual = Recipe::new(size, format);
    let recipe = Recipe {
        seed: args.seed,
        output_gain: args.output_gain,
        mtp_inside: usual.mtp_inside || args.mtp_inside || release == Release::TwoAndAHalf,
        headers_only: args.headers_only,
        ..usual
    };
    for path in synth::write_variant(&recipe, &variant, args.vocabulary.as_deref(), &args.out)? {
        emit(&path.to_string_lossy())?;
    }
    Ok(ExitCode::SUCCESS)
}
