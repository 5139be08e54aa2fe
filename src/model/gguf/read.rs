//! Reads a header from an untrusted file in bounded time and memory.

use super::{Gguf, Header, MAGIC, Tensor, TensorType, Value, wire};
use crate::base::hint::hinted;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

const MAX_KEYS: u64 = 4096;
pub(super) const MAX_TENSORS: u64 = 16_384;
const MAX_NAME_BYTES: u64 = 1024;
const MAX_AXES: u32 = 4;
/// Small enough that sizes and offsets can be summed without overflow.
const MAX_TENSOR_WEIGHTS: u64 = 1 << 40;
const MAX_OFFSET: u64 = 1 << 48;
const MAX_ARRAY_ITEMS: u64 = 1 << 22;
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_KEPT_BYTES: u64 = 32 << 20;
/// Vocabularies are most of a header, and only their length matters here.
const UNKEPT_ARRAYS: &str = "tokenizer.";

const FETCH_AGAIN: &str = "download the file again; `ambient-engine fetch-weights` verifies what it gets";

impl Gguf {
    pub(super) fn open_one(path: &Path) -> Result<Self> {
        // Checked before opening, which would block on a pipe.
        let facts = path.metadata()?;
        ensure!(facts.is_file(), "not a regular file");
        Self::read(File::open(path)?, facts.len())
    }

    pub fn read(source: impl Read + Seek, file_size: u64) -> Result<Self> {
        let mut input = Input { source: BufReader::with_capacity(1 << 16, source), position: 0, file_size, kept: 0 };
        input.magic()?;
        let header = input.header().map_err(|error| hinted(error, FETCH_AGAIN))?;
        let data_start = input.position.next_multiple_of(header.alignment());
        Ok(Self { header, data_start, file_size, parts: Vec::new() })
    }
}

struct Input<R> {
    source: BufReader<R>,
    position: u64,
    file_size: u64,
    kept: u64,
}

impl<R: Read + Seek> Input<R> {
    fn magic(&mut self) -> Result<()> {
        let mut start = Vec::new();
        self.source.by_ref().take(64).read_to_end(&mut start)?;
        if start.starts_with(MAGIC) {
            self.source.rewind()?;
            return self.skip(MAGIC.len() as u64);
        }
        let what = match start.trim_ascii_start() {
            [] => "it is empty",
            [b'<', ..] => "it is a web page",
            text if text.starts_with(b"version https://git-lfs") => "it is a Git LFS pointer",
            _ => "it does not start with \"GGUF\"",
        };
        Err(hinted(anyhow!("not a GGUF file: {what}"), FETCH_AGAIN))
    }

    fn header(&mut self) -> Result<Header> {
        let version = self.u32()?;
        ensure!(matches!(version, 2 | 3), "GGUF version {version} is not 2 or 3");
        let tensor_count = self.count("tensors", MAX_TENSORS)?;
        let key_count = self.count("metadata keys", MAX_KEYS)?;
        let mut header = Header::default();
        for _ in 0..key_count {
            let key = self.name()?;
            let value = self.value(&key).with_context(|| format!("key {key:?}"))?;
            header.metadata.push((key, value));
        }
        refuse_repeats("key", header.metadata.iter().map(|(key, _)| key))?;
        let alignment = header.alignment();
        ensure!(alignment.is_power_of_two(), "general.alignment {alignment} is not a power of two");
        for _ in 0..tensor_count {
            let name = self.name()?;
            let tensor = self.tensor(&name).with_context(|| format!("tensor {name:?}"))?;
            header.tensors.push(tensor);
        }
        refuse_repeats("tensor", header.tensors.iter().map(|tensor| &tensor.name))?;
        Ok(header)
    }

    fn tensor(&mut self, name: &str) -> Result<Tensor> {
        let axes = self.u32()?;
        ensure!(axes <= MAX_AXES, "it claims {axes} axes; the limit is {MAX_AXES}");
        let shape = (0..axes).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        let weights = shape.iter().fold(1u64, |product, &length| product.saturating_mul(length.max(1)));
        ensure!(weights <= MAX_TENSOR_WEIGHTS, "its shape {shape:?} is absurdly large");
        let kind = TensorType(self.u32()?);
        let offset = self.count("bytes before its data", MAX_OFFSET)?;
        Ok(Tensor { name: name.to_owned(), shape, kind, offset })
    }

    fn value(&mut self, key: &str) -> Result<Value> {
        Ok(match self.u32()? {
            wire::U32 => Value::U32(self.u32()?),
            wire::U16 if key.starts_with("split.") => Value::U32(self.bytes().map(u16::from_le_bytes)?.into()),
            wire::I32 => Value::I32(self.u32()?.cast_signed()),
            wire::F32 => Value::F32(f32::from_bits(self.u32()?)),
            wire::BOOL => Value::Bool(self.bytes::<1>()? != [0]),
            wire::TEXT => Value::Text(self.text(MAX_KEPT_BYTES)?),
            wire::ARRAY => self.array(key)?,
            other => self.skip_items(other, 1)?,
        })
    }

    fn array(&mut self, key: &str) -> Result<Value> {
        let wanted = !key.starts_with(UNKEPT_ARRAYS);
        let wire_type = self.u32()?;
        let count = self.count("items", MAX_ARRAY_ITEMS)?;
        match wire_type {
            wire::I32 if wanted => {
                self.keep(count * 4)?;
                let numbers = (0..count).map(|_| Ok(self.u32()?.cast_signed()));
                numbers.collect::<Result<_>>().map(Value::I32s)
            }
            // Files give these flags as either type.
            wire::BOOL if key == "dflash.attention.sliding_window_pattern" => {
                self.keep(count * 4)?;
                (0..count).map(|_| Ok(self.bytes::<1>()?[0].into())).collect::<Result<_>>().map(Value::I32s)
            }
            wire::TEXT if wanted => {
                self.keep(count * 2 * size_of::<String>() as u64)?;
                let texts = (0..count).map(|_| self.text(MAX_KEPT_BYTES));
                texts.collect::<Result<_>>().map(Value::Texts)
            }
            _ => self.skip_items(wire_type, count),
        }
    }

    fn skip_items(&mut self, wire_type: u32, count: u64) -> Result<Value> {
        match wire_type {
            wire::U8 | wire::I8 | wire::BOOL => self.skip(count)?,
            wire::U16 | wire::I16 => self.skip(count * 2)?,
            wire::U32 | wire::I32 | wire::F32 => self.skip(count * 4)?,
            wire::U64 | wire::I64 | wire::F64 => self.skip(count * 8)?,
            wire::TEXT => {
                for _ in 0..count {
                    let length = self.u64()?;
                    self.skip(length)?;
                }
            }
            wire::ARRAY => bail!("arrays of arrays are not supported"),
            _ => bail!("value type {wire_type} is unknown"),
        }
        Ok(Value::Skipped(count))
    }

    /// Names reach the terminal in messages, so control characters are refused.
    fn name(&mut self) -> Result<String> {
        let name = self.text(MAX_NAME_BYTES)?;
        ensure!(!name.contains(char::is_control), "the name {name:?} is not printable");
        Ok(name)
    }

    fn text(&mut self, limit: u64) -> Result<String> {
        let length = self.count("bytes in a string", limit)?;
        self.keep(length)?;
        self.advance(length)?;
        let mut bytes = vec![0; length as usize];
        self.source.read_exact(&mut bytes)?;
        String::from_utf8(bytes).context("a string is not UTF-8")
    }

    fn count(&mut self, what: &str, limit: u64) -> Result<u64> {
        let count = self.u64()?;
        ensure!(count <= limit, "the header claims {count} {what}; the limit is {limit}");
        Ok(count)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn skip(&mut self, length: u64) -> Result<()> {
        self.advance(length)?;
        Ok(self.source.seek_relative(length as i64)?)
    }

    fn advance(&mut self, length: u64) -> Result<()> {
        self.position = self.position.saturating_add(length);
        if self.position > MAX_HEADER_BYTES {
            bail!("the header claims to be longer than {} MiB", MAX_HEADER_BYTES >> 20);
        }
        if self.position > self.file_size {
            bail!("the file is truncated: it ends inside its header, at byte {}", self.file_size);
        }
        Ok(())
    }

    fn keep(&mut self, bytes: u64) -> Result<()> {
        self.kept += bytes;
        ensure!(
            self.kept <= MAX_KEPT_BYTES,
            "the header claims over {} MiB of metadata besides its vocabulary",
            MAX_KEPT_BYTES >> 20
        );
        Ok(())
    }
}

pub(super) fn refuse_repeats<'a>(what: &str, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => bail!("the {what} {name:?} appears twice"),
        None => Ok(()),
    }
}
