//! Seeded stand-ins for the Bonsai 2 and 2.5 files: real metadata, types and rotation, and a planted language.

mod copier;
mod dflash;
mod floats;
mod geometry;
mod language;
mod layout;
mod random;
mod rotation;
mod ternary;
mod tiktoken;
mod values;
mod vocabulary;

pub use geometry::Size;
pub use ternary::Format;

use super::gguf::{Gguf, Header};
use crate::base::hint::Hint;
use anyhow::{Context, Result};
use clap::Parser;
use layout::Layout;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use values::Values;
use vocabulary::Vocabulary;

pub const TARGET_FILE: &str = "target.gguf";
pub const DRAFTER_FILE: &str = "drafter.gguf";
/// About what one real language uses.
const DEFAULT_WORDS: u32 = 24_576;
/// Each rank of a passage needs two.
const FEWEST_WORDS: u32 = 384;
/// How much one thread generates between writes.
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Parser)]
pub struct Recipe {
    /// The model whose geometry to copy; tiny is about 25 MB and runs on any CPU
    #[arg(long, ignore_case = true)]
    pub size: Size,
    /// The weight type; q2_0 is not rotated, so any llama.cpp runs it, and q2_0-folded is like the published Q2_0 files
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, default_value = "ptq1_0")]
    pub format: Format,
    /// The release whose tensor types and metadata to copy; 2.5 has its MTP block inside target.gguf
    #[arg(long = "bonsai", value_name = "RELEASE", default_value = "2")]
    pub release: Release,
    /// The kind of drafter.gguf; dflash2 runs only on the current tree
    #[arg(long, value_name = "KIND", ignore_case = true, default_value = "mtp")]
    pub drafter: Drafter,
    /// One seed gives the same logical model in every folded type
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// How strongly the layers disturb the planted language, 0 to 4; more gain, fewer accepted drafts
    #[arg(long, value_name = "GAIN", default_value_t = 1.0)]
    pub output_gain: f32,
    /// A further gain for attention alone, 0 to 8; at 4 it disturbs the language about as much as the other layers
    #[arg(long, value_name = "GAIN", default_value_t = 1.0)]
    pub attention_gain: f32,
    /// The most words that the planted language uses
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WORDS)]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(FEWEST_WORDS)..))]
    pub words: u32,
    /// Also put an MTP block into target.gguf, as the 9b always has
    #[arg(long)]
    pub mtp_inside: bool,
    /// Write sparse files with no weights, enough for inspect and plan
    #[arg(long)]
    pub headers_only: bool,
}

/// The published model whose tensor types and metadata the target has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Release {
    #[value(name = "2")]
    Two,
    #[value(name = "2.5")]
    TwoAndAHalf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Drafter {
    Mtp,
    Dflash,
    Dflash2,
}

impl Recipe {
    /// With the defaults of `synth`.
    pub fn new(size: Size, format: Format) -> Self {
        Self { size, format, ..Self::parse_from(["synth", "--size=tiny"]) }
    }

    /// The target's header without a vocabulary, as if read from its file.
    pub fn target_outline(&self) -> Result<Gguf> {
        outline(Layout::target(self, None).header)
    }

    /// The drafter's header without a vocabulary, as if read from its file.
    pub fn drafter_outline(&self) -> Result<Gguf> {
        outline(self.drafter_layout(None).header)
    }

    fn drafter_layout(&self, vocabulary: Option<&Vocabulary>) -> Layout {
        match self.drafter {
            Drafter::Mtp => Layout::drafter(self, vocabulary),
            Drafter::Dflash | Drafter::Dflash2 => Layout::dflash(self, self.drafter == Drafter::Dflash2, vocabulary),
        }
    }
}

fn outline(mut header: Header) -> Result<Gguf> {
    let file_size = header.assign_offsets()?;
    Ok(Gguf { header, file_size, ..Gguf::default() })
}

/// Writes the target and the drafter into `dir`, each whole or not at all, and returns their paths.
/// `ranks` is a vocabulary in tiktoken's format, to take the place of our own.
pub fn write(recipe: &Recipe, ranks: Option<&Path>, dir: &Path) -> Result<[PathBuf; 2]> {
    let vocabulary = match ranks {
        Some(path) => (tiktoken::read(path).and_then(Vocabulary::of_ranks))
            .with_context(|| format!("reading the vocabulary {}", path.display()))
            .hint("give a byte-level vocabulary in tiktoken's format, such as qwen3_6.tiktoken")?,
        None => Vocabulary::new(recipe.size),
    };
    fs::create_dir_all(dir).with_context(|| format!("creating {}", dir.display()))?;
    let values = (!recipe.headers_only).then(|| Values::new(recipe, &vocabulary));
    let publish = |name: &str, layout: Layout| {
        let path = dir.join(name);
        let partial = path.with_extension("gguf.partial");
        write_file(&partial, layout, values.as_ref())
            .and_then(|()| Ok(fs::rename(&partial, &path)?))
            .inspect_err(|_| drop(fs::remove_file(&partial)))
            .with_context(|| format!("writing {}", path.display()))?;
        anyhow::Ok(path)
    };
    Ok([
        publish(TARGET_FILE, Layout::target(recipe, Some(&vocabulary)))?,
        publish(DRAFTER_FILE, recipe.drafter_layout(Some(&vocabulary)))?,
    ])
}

fn write_file(path: &Path, mut layout: Layout, values: Option<&Values>) -> Result<()> {
    let data_bytes = layout.header.assign_offsets()?;
    let header_bytes = layout.header.to_bytes()?;
    let data_start = header_bytes.len() as u64;
    let file = File::create(path)?;
    file.write_all_at(&header_bytes, 0)?;
    file.set_len(data_start + data_bytes)?;
    let Some(values) = values else { return Ok(()) };

    let tensors = layout.header.tensors.iter().zip(&layout.contents);
    let chunks = Mutex::new(tensors.flat_map(|(tensor, content)| {
        let row_bytes = tensor.bytes().expect("offsets were assigned") / tensor.rows();
        let step = CHUNK_BYTES.div_ceil(row_bytes);
        (0..tensor.rows()).step_by(step as usize).map(move |first| {
            let offset = data_start + tensor.offset + first * row_bytes;
            (tensor, *content, first..tensor.rows().min(first + step), offset)
        })
    }));
    let next_chunk = || chunks.lock().expect("no worker panics").next();
    let work = || {
        let mut bytes = Vec::new();
        while let Some((tensor, content, rows, offset)) = next_chunk() {
            bytes.clear();
            values.append_rows(tensor, content, rows, &mut bytes);
            file.write_all_at(&bytes, offset)?;
        }
        anyhow::Ok(())
    };
    let threads = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })
}
