//! Seeded stand-ins for the Bonsai 2 and 2.5 files: real metadata, types and rotation, and a planted language.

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
    pub seed: u64,
    /// Scales what the target's layers add to the residual stream. More gain, fewer accepted drafts.
    pub output_gain: f32,
    /// Whether the target carries an MTP block of its own.
    pub mtp_inside: bool,
    /// Leaves the weights as a hole in a sparse file: enough for `inspect` and `plan`.
    pub headers_only: bool,
}

/// The published model whose tensor types and metadata the target has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Two,
    TwoAndAHalf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drafter {
    Mtp,
    Dflash,
    Dflash2,
}

/// The choices beyond a [`Recipe`].
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub release: Release,
    /// The most that the language uses.
    pub words: u32,
    /// Otherwise Q2_0 is for trees that know no rotation. The other types are always folded.
    pub folds_q2_0: bool,
    pub drafter: Drafter,
}

impl Variant {
    pub const USUAL: Self =
        Self { release: Release::Two, words: DEFAULT_WORDS, folds_q2_0: false, drafter: Drafter::Mtp };

    fn folds(&self, format: Format) -> bool {
        format != Format::Q2_0 || self.folds_q2_0
    }
}

impl Recipe {
    pub fn new(size: Size, format: Format) -> Self {
        Self {
            size,
            format,
            seed: 1,
            output_gain: DEFAULT_OUTPUT_GAIN,
            mtp_inside: size == Size::NineB,
            headers_only: false,
        }
    }

    /// The target's header without a vocabulary, as if read from its file.
    pub fn target_outline(&self) -> Result<Gguf> {
        self.target_outline_of(Release::Two)
    }

    pub fn target_outline_of(&self, release: Release) -> Result<Gguf> {
        outline(Layout::target(self, &Variant { release, ..Variant::USUAL }, None).header)
    }

    /// The drafter's header without a vocabulary, as if read from its file.
    pub fn drafter_outline(&self) -> Result<Gguf> {
        self.drafter_outline_of(Drafter::Mtp)
    }

    pub fn drafter_outline_of(&self, drafter: Drafter) -> Result<Gguf> {
        outline(self.drafter_layout(drafter, None).header)
    }

    fn drafter_layout(&self, drafter: Drafter, vocabulary: Option<&Vocabulary>) -> Layout {
        match drafter {
            Drafter::Mtp => Layout::drafter(self, vocabulary),
            Drafter::Dflash | Drafter::Dflash2 => Layout::dflash(self, drafter == Drafter::Dflash2, vocabulary),
        }
    }
}

fn outline(mut header: Header) -> Result<Gguf> {
    let file_size = header.assign_offsets()?;
    Ok(Gguf { header, data_start: 0, file_size })
}

/// Writes the target and the drafter into `dir`, each whole or not at all, and returns their paths.
pub fn write(recipe: &Recipe, dir: &Path) -> Result<[PathBuf; 2]> {
    write_variant(recipe, &Variant::USUAL, None, dir)
}

/// `ranks` is a vocabulary in tiktoken's format, to take the place of our own.
pub fn write_variant(recipe: &Recipe, variant: &Variant, ranks: Option<&Path>, dir: &Path) -> Result<[PathBuf; 2]> {
    let vocabulary = match ranks {
        Some(path) => (tiktoken::read(path).and_then(Vocabulary::of_ranks))
            .with_context(|| format!("reading the vocabulary {}", path.display()))
            .hint("give a byte-level vocabulary in tiktoken's format, such as qwen3_6.tiktoken")?,
        None => Vocabulary::new(recipe.size),
    };
    fs::create_dir_all(dir).with_context(|| format!("creating {}", dir.display()))?;
    let values = (!recipe.headers_only).then(|| Values::new(recipe, variant, &vocabulary));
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
        publish(TARGET_FILE, Layout::target(recipe, variant, Some(&vocabulary)))?,
        publish(DRAFTER_FILE, recipe.drafter_layout(variant.drafter, Some(&vocabulary)))?,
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
