//! A model in several files, as llama.cpp's gguf-split writes it: the first has the keys, and each has some tensors.

use super::read::{MAX_TENSORS, refuse_repeats};
use super::{ALIGNMENT, Gguf, Header, Value};
use crate::base::hint::{Hint, hinted};
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};

const MAX_PARTS: u64 = 1024;
const ALL_PARTS: &str = "put all parts of one split into one folder, under the names that they were published with";

/// A name such as `m-00001-of-00002.gguf`, by which llama.cpp finds the other parts.
pub struct SplitName<'a> {
    /// All before the numbers.
    pub stem: &'a str,
    /// From 1.
    pub number: u64,
    pub count: u64,
}

impl<'a> SplitName<'a> {
    /// `None` for the name of a whole model.
    pub fn of(name: &'a str) -> Option<Self> {
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let split = Self { stem, number: number.parse().ok()?, count: count.parse().ok()? };
        let is_sound = (2..=MAX_PARTS).contains(&split.count) && (1..=split.count).contains(&split.number);
        (is_sound && split.part(split.number) == name).then_some(split)
    }

    pub fn part(&self, number: u64) -> String {
        format!("{}-{number:05}-of-{:05}.gguf", self.stem, self.count)
    }
}

/// Which part a file says that it is, from 1, and of how many.
fn place(header: &Header) -> (u64, u64) {
    (header.number("split.no").unwrap_or(0) + 1, header.number("split.count").unwrap_or(1))
}

impl Gguf {
    /// Reads the file, and any further parts of the model that it begins.
    pub fn open(path: &Path) -> Result<Self> {
        let whole = Self::open_one(path).and_then(|first| first.with_later_parts(path, Self::open_one));
        whole.with_context(|| format!("reading {}", path.display()))
    }

    /// The whole model that this file at `path` begins. `open` reads one file.
    pub fn with_later_parts(self, path: &Path, mut open: impl FnMut(&Path) -> Result<Self>) -> Result<Self> {
        let (number, count) = place(&self.header);
        if count <= 1 {
            return Ok(self);
        }
        ensure!(count <= MAX_PARTS, "it claims {count} parts; the limit is {MAX_PARTS}");
        let name = path.file_name().and_then(|name| SplitName::of(name.to_str()?));
        let name = name.filter(|name| (name.number, name.count) == (number, count)).with_context(|| {
            format!("it is part {number} of {count}, but its name does not end in -{number:05}-of-{count:05}.gguf")
        });
        let name = name.hint(ALL_PARTS)?;
        if number > 1 {
            let hint = format!("give the first part, {}", path.with_file_name(name.part(1)).display());
            return Err(hinted(anyhow!("it is part {number} of a model in {count} files"), hint));
        }

        let mut whole = Self { parts: vec![(path.to_owned(), self.clone())], ..self };
        for number in 2..=count {
            let path = path.with_file_name(name.part(number));
            let added = open(&path).and_then(|part| whole.add(path.clone(), part, (number, count)));
            added.with_context(|| format!("part {number} of {count}, {}", path.display())).hint(ALL_PARTS)?;
        }
        let (found, due) = (whole.header.tensors.len() as u64, whole.header.number("split.tensors.count").unwrap_or(0));
        let is_whole = || {
            ensure!(found == due, "its parts hold {found} tensors, where {due} are due");
            refuse_repeats("tensor", whole.header.tensors.iter().map(|tensor| &tensor.name))
        };
        is_whole().hint(ALL_PARTS)?;
        Ok(whole)
    }

    fn add(&mut self, path: PathBuf, mut part: Self, due: (u64, u64)) -> Result<()> {
        let (number, count) = place(&part.header);
        ensure!((number, count) == due, "it says that it is part {number} of {count}");
        self.header.tensors.extend(part.header.tensors.iter().cloned());
        ensure!(self.header.tensors.len() as u64 <= MAX_TENSORS, "the parts hold over {MAX_TENSORS} tensors");
        self.file_size = self.file_size.saturating_add(part.file_size);
        // No other key of a later part counts, and a thousand parts' keys could fill the memory.
        part.header.metadata = vec![(ALIGNMENT.to_owned(), Value::U32(part.header.alignment().try_into()?))];
        self.parts.push((path, part));
        Ok(())
    }
}
