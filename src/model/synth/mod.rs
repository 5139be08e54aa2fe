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
use layout::Layout;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use values::Values;
use vocabulary::Vocabulary;

pub const TARGET_FILE: &str = "target.gguf";
pub const DRAFTER_FILE: &str = "drafter.gguf";
pub const DEFAULT_OUTPUT_GAIN: f32 = 1.0;
/// About what one real language uses.
pub const DEFAULT_WORDS: u32 = 24_576;
/// Each rank of a passage needs two.
pub const FEWEST_WORDS: u32 = 384;
/// How much one thread generates between writes.
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub size: Size,
    pub format: Format,
    pub release: Release,
    pub drafter: Drafter,
    pub seed: u64,
    /// The most that the language uses.
    pub words: u32,
    /// Scales what the target's layers add to the residual stream. More gain, fewer accepted drafts.
    pub output_gain: f32,
    /// Scales attention further. At 1 it adds far less than the other layers, since it averages its values.
    pub attention_gain: f32,
    /// Gives the target an MTP block of its own even where the published model has none.
    pub mtp_inside: bool,
    /// Leaves the weights as a hole in a sparse file: enough for `inspect` and `plan`.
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
    pub fn new(size: Size, format: Format) -> Self {
        Self {
            size,
            format,
            release: Release::Two,
            drafter: Drafter::Mtp,
            seed: 1,
            words: DEFAULT_WORDS,
            output_gain: DEFAULT_OUTPUT_GAIN,
            attention_gain: 1.0,
            mtp_inside: false,
            headers_only: false,
        }
    }

    fn has_mtp(&self) -> bool {
        self.mtp_inside || self.size == Size::NineB || self.release == Release::TwoAndAHalf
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
