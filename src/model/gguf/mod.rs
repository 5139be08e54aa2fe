//! GGUF headers: metadata and the tensor table, without the weights.

mod read;
mod split;
mod tensor_type;
mod write;

pub use split::SplitName;
pub use tensor_type::TensorType;

use anyhow::{Context, Result};
use std::path::PathBuf;

const MAGIC: &[u8; 4] = b"GGUF";
const ALIGNMENT: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

/// The wire ids of metadata value types.
mod wire {
    pub const U8: u32 = 0;
    pub const I8: u32 = 1;
    pub const U16: u32 = 2;
    pub const I16: u32 = 3;
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const TEXT: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const U64: u32 = 10;
    pub const I64: u32 = 11;
    pub const F64: u32 = 12;
}

/// A metadata value. Only the types that Bonsai files use are kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    U32(u32),
    I32(i32),
    F32(f32),
    Bool(bool),
    Text(String),
    I32s(Vec<i32>),
    Texts(Vec<String>),
    /// A value that the reader stepped over, and how many items it has.
    Skipped(u64),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    /// Fastest axis first: a matrix `[K, N]` is N rows of K inputs.
    pub shape: Vec<u64>,
    pub kind: TensorType,
    /// From the start of the data section of its own file.
    pub offset: u64,
}

impl Tensor {
    pub fn row_length(&self) -> u64 {
        self.shape.first().copied().unwrap_or(1)
    }

    pub fn rows(&self) -> u64 {
        self.shape.iter().skip(1).product()
    }

    /// `None` for an unknown type, or rows that are not whole blocks.
    pub fn bytes(&self) -> Option<u64> {
        Some(self.kind.row_bytes(self.row_length())? * self.rows())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// In file order.
    pub metadata: Vec<(String, Value)>,
    pub tensors: Vec<Tensor>,
}

impl Header {
    pub fn get(&self, key: &str) -> Option<&Value> {
        let entry = self.metadata.iter().find(|(name, _)| name == key);
        entry.map(|(_, value)| value)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        match *self.get(key)? {
            Value::U32(number) => Some(number.into()),
            Value::I32(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// Replaces the key's value, or appends the key.
    pub fn set(&mut self, key: &str, value: Value) {
        match self.metadata.iter_mut().find(|(name, _)| name == key) {
            Some(entry) => entry.1 = value,
            None => self.metadata.push((key.to_owned(), value)),
        }
    }

    pub fn architecture(&self) -> Option<&str> {
        self.text("general.architecture")
    }

    /// A number under the architecture's own prefix, such as `qwen35.block_count`.
    pub fn dimension(&self, key: &str) -> Option<u64> {
        self.number(&format!("{}.{key}", self.architecture()?))
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }

    pub fn alignment(&self) -> u64 {
        self.number(ALIGNMENT).unwrap_or(DEFAULT_ALIGNMENT)
    }

    /// Places the tensors one after another and returns the length of the data section.
    pub fn assign_offsets(&mut self) -> Result<u64> {
        let alignment = self.alignment();
        let mut end = 0;
        for tensor in &mut self.tensors {
            tensor.offset = end;
            let bytes = tensor.bytes().with_context(|| format!("{} has no whole blocks", tensor.name))?;
            end += bytes.next_multiple_of(alignment);
        }
        Ok(end)
    }
}

/// A header together with where its file's data lies. A model in several files has the tensors and the size of all.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    pub header: Header,
    pub data_start: u64,
    pub file_size: u64,
    /// Each of those files by itself. Empty for a model in one file.
    pub parts: Vec<(PathBuf, Gguf)>,
}
